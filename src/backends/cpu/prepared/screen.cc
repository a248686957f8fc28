// Why a bound holds. For a row w and a hidden state h, take the mean row u, the mean hidden state m
// and the columns' gains c, and let v = (w - u) c and g = (h - m) / c. Both are rounded to integer
// codes: v = s q + e, and g = t p + f. Then, exactly,
//
//   w.h = w.m + u.(h - m) + s t (q.p) + s q.f + e.g.
//
// The first three terms are the estimate, in which q.p is an exact integer. By the Cauchy-Schwarz
// inequality the last two are at most |s q| |f| + |e| |g|, where |x| is a vector's length.
//
// Floating point adds to that. A sum of n products in float32, in any order and any rounding mode,
// is off by at most about n 2^-23 times the product of the vectors' lengths. That applies to the
// dense head's own w.h, to the stored w.m and to the stored lengths. Computing v and e, and adding
// up the bound, take a few more operations. Each loses 2^-23 of a term that is at most the row's
// *size*, |w| + |v| + |e|, times |h|, |m|, |g| or |f|, or else is at most the sum of the magnitudes
// of the products in u.(h - m). `slack` below is twice n 2^-23 with n = width + 16, which covers
// all of these. Small absolute terms cover underflow, and kLongestVector rules out overflow.
//
// The bias, the scale and the cap are then applied to the bound by the very code that applies them
// to a product. Rounded addition and multiplication keep the order of their operands. The tanh of a
// cap may break it by a few ULP, which is added at the end.
#include "backends/cpu/prepared/screen.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/tasks.h"
#include "platform/pages.h"

namespace oar::cpu::prepared {
namespace {

// A bound's radius grows with the square root of the width, so wide layers need finer codes.
int bits_for(int64_t width) { return width < 2048 ? 6 : 8; }

// Codes of the weight are below 256, so a dot product with codes whose magnitudes add up to no more
// than this fits in 32 bits.
constexpr double kLargestCodeSum = 0x1p23;
constexpr double kLargestCode = 32767;
constexpr int64_t kWidest = 1 << 16;
constexpr double kUnderflow = 0x1p-100;

}  // namespace

bool Screen::covers(const Layer& layer) {
  // An infinite gain would turn a product of 0 into NaN, and not its bound.
  const bool finite_gain = layer.softcap == 0 || std::abs(layer.scale / layer.softcap) < 0x1p100;
  return layer.classes() > 0 && layer.width() > 0 && layer.width() <= kWidest && finite_gain;
}

Screen::Screen(const Kernels& kernels, const oar_executor& executor, const Layer& layer,
               const MatrixView& calibration)
    : kernels_(kernels),
      layer_(layer),
      balance_(choose_balance(kernels, layer.weight, calibration)),
      blocks_(ceil_div(layer.classes(), kernels.lanes)) {
  const int64_t padded_rows = blocks_ * kernels.lanes;
  rows_.bits = bits_for(layer.width());
  rows_.groups = ceil_div(layer.width(), kGroupColumns);
  word_count_ = padded_rows * rows_.groups * rows_.words_per_group();
  constexpr size_t kLineBytes = 64;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  words_ = std::make_unique_for_overwrite<uint32_t[]>(word_count_ + kLineBytes / sizeof(uint32_t));
  rows_.words = words_.get() + (0 - reinterpret_cast<uintptr_t>(words_.get())) % kLineBytes / 4;
  advise_huge_pages(reinterpret_cast<std::byte*>(rows_.words), word_count_ * sizeof(uint32_t));
  per_row_.resize(4 * padded_rows);
  rows_.step = per_row_.data();
  rows_.offset = rows_.step + padded_rows;
  rows_.error = rows_.offset + padded_rows;
  rows_.size = rows_.error + padded_rows;

  const Columns columns = {balance_.mean_row.data(), balance_.gain.data(),
                           balance_.mean_input.data()};
  const Work work = {blocks_, kernels.lanes * layer.width(), Subnormals::kMayFlush};
  sum_over_tasks(executor, work, [&](int64_t first, int64_t end) {
    kernels.round_rows(layer.weight, columns, rows_, first, end);
    return 0.0;
  });
}

size_t Screen::bytes() const {
  return word_count_ * sizeof(uint32_t) + (per_row_.size() + 3 * balance_.gain.size()) * 4;
}

bool Screen::round_input(const MatrixView& row, std::span<int16_t> codes, Query& query) const {
  const FloatMode mode(Subnormals::kKeep);
  const int64_t width = layer_.width();
  std::vector<float> h(width);
  kernels_.matmul().copy_through_f32(
      row, {reinterpret_cast<std::byte*>(h.data()), DType::kF32, 1, width, width, 1});
  std::vector<double> g(width);
  double h_squares = 0;
  double m_squares = 0;
  double base = 0;
  double base_terms = 0;
  double largest = 0;
  double total = 0;
  for (int64_t j = 0; j < width; ++j) {
    const double value = h[j];
    const double mean = balance_.mean_input[j];
    h_squares += value * value;
    m_squares += mean * mean;
    base += balance_.mean_row[j] * (value - mean);
    base_terms += std::abs(balance_.mean_row[j] * (value - mean));
    g[j] = (value - mean) / balance_.gain[j];
    largest = std::max(largest, std::abs(g[j]));
    total += std::abs(g[j]);
  }
  if (!(h_squares <= kLongestVector * kLongestVector)) return false;

  // Rounding adds at most a half to each code's magnitude.
  query.step = static_cast<float>(
      std::max({largest / kLargestCode, total / (kLargestCodeSum - kWidest), kSmallestStep}));
  query.codes = codes.data();
  query.code_sum = 0;
  double g_squares = 0;
  double f_squares = 0;
  for (int64_t j = 0; j < width; ++j) {
    const double code = std::rint(g[j] / query.step);
    const double f = g[j] - code * query.step;
    codes[j] = static_cast<int16_t>(code);
    query.code_sum += codes[j];
    g_squares += g[j] * g[j];
    f_squares += f * f;
  }
  const double slack = 2 * static_cast<double>(width + 16) * 0x1p-23;
  const double g_length = std::sqrt(g_squares);
  const double f_length = std::sqrt(f_squares);
  const double lengths = std::sqrt(h_squares) + std::sqrt(m_squares) + g_length + f_length;
  // Under a negative scale, the largest logit comes from the smallest product.
  const double side = layer_.scale < 0 ? -1 : 1;
  query.base = static_cast<float>(base + side * (slack * base_terms + kUnderflow));
  query.per_error = static_cast<float>(side * (g_length * (1 + slack) + kUnderflow));
  query.per_size = static_cast<float>(side * (f_length + slack * lengths + kUnderflow));
  return true;
}

bool Screen::bound(const oar_executor& executor, const MatrixView& input,
                   const MatrixView& bounds) const {
  const int64_t padded_width = rows_.groups * kGroupColumns;
  std::vector<int16_t> codes(input.rows * padded_width);
  std::vector<Query> queries(input.rows);
  for (int64_t token = 0; token < input.rows; ++token) {
    const std::span own = std::span(codes).subspan(token * padded_width, padded_width);
    if (!round_input(input.row_range(token, 1), own, queries[token])) return false;
    queries[token].bounds = reinterpret_cast<float*>(bounds.at(token, 0));
  }

  constexpr int64_t kTermsPerCost = 32;
  const Work work = {blocks_, kernels_.lanes * padded_width * input.rows / kTermsPerCost,
                     Subnormals::kKeep};
  sum_over_tasks(executor, work, [&](int64_t first_block, int64_t end_block) {
    kernels_.bound_rows(rows_, queries, layer_.classes(), first_block, end_block);
    const int64_t first = first_block * kernels_.lanes;
    const int64_t count = std::min(end_block * kernels_.lanes, layer_.classes()) - first;
    for (int64_t token = 0; token < input.rows; ++token) {
      kernels_.finish(layer_, layer_.bias_of(first, count),
                      bounds.row_range(token, 1).column_range(first, count));
      if (layer_.softcap == 0) continue;
      const auto margin = static_cast<float>(layer_.softcap * 0x1p-18 + kUnderflow);
      for (float& bound : std::span(queries[token].bounds + first, count)) bound += margin;
    }
    return 0.0;
  });
  return true;
}

}  // namespace oar::cpu::prepared
