#include "backends/cpu/prepared/balance.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace oar::cpu::prepared {
namespace {

// Evenly spaced rows of a matrix, and the statistics of their columns. It leaves out rows that are
// not finite or are huge.
struct Sample {
  Sample(const Kernels& kernels, const MatrixView& matrix, int64_t width)
      : mean(width), variance(width) {
    constexpr int64_t kMostRows = 512;
    const int64_t count = std::min(matrix.rows, kMostRows);
    for (int64_t i = 0; i < count; ++i) {
      std::vector<float> row(width);
      kernels.matmul().copy_through_f32(
          matrix.row_range(i * matrix.rows / count, 1),
          {reinterpret_cast<std::byte*>(row.data()), DType::kF32, 1, width, width, 1});
      const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
      if (squares <= kLongestVector * kLongestVector) rows.push_back(std::move(row));
    }
    const double share = 1 / static_cast<double>(std::max<size_t>(rows.size(), 1));
    for (const std::vector<float>& row : rows) {
      for (int64_t j = 0; j < width; ++j) mean[j] += share * row[j];
    }
    for (const std::vector<float>& row : rows) {
      for (int64_t j = 0; j < width; ++j) {
        variance[j] += share * (row[j] - mean[j]) * (row[j] - mean[j]);
      }
    }
    // A few rows say little about a column, so each variance is drawn toward the usual one.
    // With many rows the pull must vanish, since a weight's quietest columns meet the largest
    // inputs.
    const double prior = std::pow(8 * share, 2);
    const double usual = median(variance);
    for (double& each : variance) each = usual > 0 ? each / usual + prior : 1;
  }

  static double median(std::vector<double> values) {
    const auto middle = values.begin() + std::ssize(values) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
  }

  std::vector<std::vector<float>> rows;
  std::vector<double> mean;
  std::vector<double> variance;  // relative to the median column's
};

// Evens out the weight's columns, and gives finer codes to those in which the input varies most.
std::vector<float> gains(const Sample& weight, const Sample& input, double input_power) {
  constexpr double kLargestGain = 0x1p10;
  std::vector<float> gain(weight.mean.size());
  for (size_t j = 0; j < gain.size(); ++j) {
    const double ratio = std::pow(input.variance[j], input_power) / weight.variance[j];
    gain[j] = static_cast<float>(std::clamp(std::pow(ratio, 0.25), 1 / kLargestGain, kLargestGain));
  }
  return gain;
}

// Proportional to the usual radius of a bound: a row's step, times the length of the input.
double expected_radius(const Sample& weight, const Sample& input, const std::vector<float>& gain) {
  double steps = 0;
  for (const std::vector<float>& row : weight.rows) {
    double largest = 0;
    for (size_t j = 0; j < gain.size(); ++j) {
      largest = std::max(largest, std::abs(row[j] - weight.mean[j]) * gain[j]);
    }
    steps += largest;
  }
  double squares = 0;
  for (size_t j = 0; j < gain.size(); ++j) squares += input.variance[j] / gain[j] / gain[j];
  return steps * std::sqrt(squares);
}

}  // namespace

Balance choose_balance(const Kernels& kernels, const MatrixView& weight,
                       const MatrixView& calibration) {
  const Sample rows(kernels, weight, weight.columns);
  const Sample inputs(kernels, calibration, weight.columns);
  Balance balance = {{rows.mean.begin(), rows.mean.end()},
                     gains(rows, inputs, 0),
                     {inputs.mean.begin(), inputs.mean.end()}};
  // A column with a large gain sets the step of its whole row, so the best power differs by model.
  double best = expected_radius(rows, inputs, balance.gain);
  for (const double power : {0.5, 1.0}) {
    std::vector<float> gain = gains(rows, inputs, power);
    const double radius = expected_radius(rows, inputs, gain);
    if (radius < best) {
      best = radius;
      balance.gain = std::move(gain);
    }
  }
  for (std::vector<float>* column : {&balance.mean_row, &balance.gain, &balance.mean_input}) {
    column->resize(round_up(weight.columns, kGroupColumns));
  }
  return balance;
}

}  // namespace oar::cpu::prepared
