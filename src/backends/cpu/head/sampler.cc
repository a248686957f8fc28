#include "backends/cpu/head/sampler.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/tasks.h"

namespace oar::cpu::head {
namespace {

// The median of this many rows adds about 1% to the variance that the median of all would leave.
constexpr int64_t kMedianRows = 127;

// SplitMix64's output function.
uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

uint64_t key_of(int64_t seed, int64_t position) {
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
  return scramble(scramble(static_cast<uint64_t>(seed) + kGolden) +
                  static_cast<uint64_t>(position + 1) * kGolden);
}

// Calls visit(first, count) for pieces of [0, total), in parallel.
template <class Visit>
void for_each_piece(const oar_executor& executor, int64_t total, int64_t piece, int64_t cost_of_one,
                    const Visit& visit) {
  const Work work = {ceil_div(total, piece), piece * cost_of_one, Subnormals::kMayFlush};
  sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * piece; first < end * piece; first += piece) {
      visit(first, std::min(piece, total - first));
    }
    return 0.0;
  });
}

// Fills `chosen` with classes that the bias does not mask, evenly spaced, and returns those filled.
// A masked class never meets a sampled term, so its row may hold anything.
std::span<int64_t> choose_classes(const MatrixView& bias, int64_t classes, double scale,
                                  std::span<int64_t> chosen) {
  constexpr double kMaskingGap = 30;  // a mask may be finite, such as -1e4
  const auto logit = [&](int64_t index) {
    const double value = bias.columns != 0 ? load_element(bias.at(index, 0), bias.dtype) : 0;
    return std::isinf(value) ? value : scale * value;
  };
  double largest = -std::numeric_limits<double>::infinity();
  for (int64_t index = 0; index < classes; ++index) largest = std::max(largest, logit(index));
  const auto is_unmasked = [&](int64_t index) { return logit(index) >= largest - kMaskingGap; };
  int64_t unmasked = 0;
  for (int64_t index = 0; index < classes; ++index) unmasked += is_unmasked(index) ? 1 : 0;

  const int64_t wanted = std::min<int64_t>(unmasked, std::ssize(chosen));
  for (int64_t index = 0, seen = 0, count = 0; count < wanted; ++index) {
    if (!is_unmasked(index)) continue;
    if (seen++ * wanted >= count * unmasked) chosen[count++] = index;
  }
  return chosen.first(wanted);
}

// Of the finite values, or 0 if there are none.
double median_of(const MatrixView& matrix, std::span<const int64_t> rows, int64_t column) {
  std::array<double, kMedianRows> values = {};
  auto* end = values.data();
  for (const int64_t row : rows) {
    const double value = load_element(matrix.at(row, column), matrix.dtype);
    if (std::isfinite(value)) *end++ = value;
  }
  auto* middle = values.data() + (end - values.data()) / 2;
  std::nth_element(values.data(), middle, end);
  return *middle;
}

}  // namespace

Sampler::Sampler(const oar_executor& executor, const Operands& operands, const Objective& objective,
                 const Engine& engine, const Scratch& scratch, int64_t kept)
    : executor_(executor),
      operands_(operands),
      engine_(engine),
      scratch_(scratch),
      sampling_(objective.sampling),
      reading_(objective.reading),
      mean_input_(scratch.exact_rows.row_range(0, 1)),
      spread_input_(scratch.exact_rows.row_range(1, 1)),
      spread_weight_(scratch.exact_rows.row_range(2, 1)),
      common_row_(scratch.exact_rows.row_range(3, 1)) {
  // A cap's slope differs for every logit, so under one, smoothing is not of rank one.
  if (reading_.softcap == 0) spread_ = reading_.scale * std::exchange(reading_.spread, 0);
  zero(scratch.exact_rows);
  zero(scratch.class_sums);
  if (operands.grad_weight.columns != 0) find_mean_input(objective, kept);
  if (operands.grad_input == nullptr) return;
  find_common_row();
  if (spread_ != 0) sum_weight_rows();
}

void Sampler::find_mean_input(const Objective& objective, int64_t kept) const {
  for (int64_t position = 0; position < operands_.tokens; ++position) {
    if (!objective.keeps(position)) continue;
    engine_.add_multiple(1 / static_cast<double>(kept), row_of(operands_.input, position),
                         mean_input_);
  }
}

void Sampler::sum_weight_rows() const {
  constexpr int64_t kColumns = 256;
  for_each_piece(executor_, operands_.width(), kColumns, operands_.classes(),
                 [&](int64_t first, int64_t count) {
                   const MatrixView part = operands_.weight.column_range(first, count);
                   const MatrixView sum = spread_weight_.column_range(first, count);
                   for (int64_t index = 0; index < part.rows; ++index) {
                     engine_.add_multiple(class_weight(index), part.row_range(index, 1), sum);
                   }
                 });
}

// Any row that does not depend on the draws keeps the estimate unbiased, and one near the weight's
// rows makes it precise. A median, unlike a mean, needs few rows and is not moved by odd ones.
void Sampler::find_common_row() const {
  constexpr int64_t kColumns = 16;
  constexpr int64_t kScalarCost = 16;
  std::array<int64_t, kMedianRows> room = {};
  const auto rows = choose_classes(operands_.bias, operands_.classes(), reading_.scale, room);
  for_each_piece(executor_, operands_.width(), kColumns, kScalarCost * kMedianRows,
                 [&](int64_t first, int64_t count) {
                   for (int64_t column = first; column < first + count; ++column) {
                     store_element(common_row_.at(0, column), common_row_.dtype,
                                   median_of(operands_.weight, rows, column));
                   }
                 });
}

void Sampler::begin_chunk(std::span<Token> tokens) {
  tokens_ = tokens;
  zero(scratch_.residuals);
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    Token& token = tokens[i];
    const double floor = rounded_to(
        engine_.dtype, sampling_.threshold * std::abs(reading_.scale * token.slope.of_p()));
    // An overflow must reach every gradient, for loss scaling to see it.
    token.sampling = {key_of(sampling_.seed, token.position), std::isfinite(floor) ? floor : 0};
    const double spread = spread_ != 0 ? spread_ * token.slope.upstream : 0;
    spread_upstream_ += spread;
    if (operands_.grad_input != nullptr) {
      const MatrixView sum = scratch_.input_gradients.row_range(i, 1);
      zero(sum);
      if (spread != 0) engine_.add_multiple(-spread, spread_weight_, sum);
    }
    if (operands_.grad_weight.columns != 0) {
      const MatrixView input = scratch_.input_rows.row_range(i, 1);
      if (spread != 0) engine_.add_multiple(spread, input, spread_input_);
      engine_.add_multiple(-1, mean_input_, input);
    }
  }
}

void Sampler::add_slab(const MatrixView& gradient, int64_t first_class,
                       const MatrixView& weight_sums, bool first_chunk, bool last_chunk) const {
  const int64_t count = std::ssize(tokens_);
  const auto add_block = [&](int64_t first, int64_t classes) {
    const MatrixView sums = weight_sums.row_range(first, classes);
    const MatrixView class_sums = scratch_.class_sums.row_range(first_class + first, classes);
    const MatrixView residuals = scratch_.residuals.row_range(first / kBlockClasses, 1);
    if (first_chunk) zero(sums);
    for (int64_t column = 0; column < count; column += engine_.strip) {
      const int64_t columns = std::min(engine_.strip, count - column);
      const MatrixView strip = gradient.column_range(column, columns).row_range(first, classes);
      engine_.sample(strip, first_class + first, tokens_.subspan(column, columns), class_sums,
                     residuals.column_range(column, columns));
      if (sums.columns == 0) continue;
      engine_.add_by_class(strip, scratch_.input_rows.row_range(column, columns), sums);
    }
    for (int64_t i = 0; last_chunk && i < classes; ++i) {
      finish_class(first_class + first + i, sums.row_range(i, 1));
    }
  };
  for_each_piece(executor_, gradient.rows, kBlockClasses, count + operands_.width(), add_block);

  if (operands_.grad_input == nullptr) return;
  const MatrixView weight = operands_.weight.row_range(first_class, gradient.rows);
  for_each_piece(executor_, count, engine_.strip, gradient.rows,
                 [&](int64_t column, int64_t columns) {
                   engine_.add_by_token(gradient.column_range(column, columns), weight,
                                        scratch_.input_gradients.row_range(column, columns));
                 });
}

// The sampled terms do not add up to what the exact ones do, and the difference multiplies whatever
// the weight's rows have in common. This takes that error out again.
void Sampler::end_chunk() const {
  if (operands_.grad_input == nullptr) return;
  const MatrixView& residuals = scratch_.residuals;
  for (int64_t i = 0; i < std::ssize(tokens_); ++i) {
    double residual = 0;
    for (int64_t block = 0; block < residuals.rows; ++block) {
      residual += load_element(residuals.at(block, i), residuals.dtype);
    }
    engine_.add_multiple(residual, common_row_, scratch_.input_gradients.row_range(i, 1));
  }
}

void Sampler::finish_class(int64_t index, const MatrixView& weight_sum) const {
  const double sum = load_element(scratch_.class_sums.at(index, 0), engine_.dtype);
  const double smoothing_weight = spread_ != 0 ? class_weight(index) : 0;
  if (weight_sum.columns != 0) {
    engine_.add_multiple(sum, mean_input_, weight_sum);
    if (smoothing_weight != 0) engine_.add_multiple(-smoothing_weight, spread_input_, weight_sum);
  }
  if (const MatrixView& bias = operands_.grad_bias; bias.columns != 0) {
    store_element(bias.at(index, 0), bias.dtype,
                  sum - scalar::weighted(smoothing_weight, spread_upstream_));
  }
}

double Sampler::class_weight(int64_t index) const {
  const MatrixView& weights = operands_.class_weights;
  return weights.columns != 0 ? load_element(weights.at(index, 0), weights.dtype) : 1;
}

void Sampler::zero(const MatrixView& rows) const {
  for (int64_t row = 0; rows.columns != 0 && row < rows.rows; ++row) {
    std::fill_n(rows.at(row, 0), rows.columns * size_of(rows.dtype), std::byte{0});
  }
}

}  // namespace oar::cpu::head
