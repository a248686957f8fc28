#include "backends/cpu/head/rounder.h"

#include <cmath>
#include <utility>

#include "backends/cpu/tasks.h"

namespace oar::cpu::head {
namespace {

MatrixView dense_in(void* data, DType dtype, int64_t rows, int64_t columns) {
  return {static_cast<std::byte*>(data), dtype, rows, columns, columns, 1};
}

// Returns a negative number if the token has no single label, or it is not among these classes.
int64_t label_among(const Token& token, int64_t first_class, int64_t classes) {
  const int64_t row = token.picks.size() == 1 ? token.picks[0].index - first_class : -1;
  return row < classes ? row : -1;
}

// No provider's strip is wider.
constexpr int64_t kWidestStrip = 64;

}  // namespace

MatrixView Rounder::corrected_rows(const MatrixView& slab) {
  MatrixView rows = slab.row_range(0, std::min(slab.rows, kCorrectedClasses));
  rows.row_stride *= slab.rows / rows.rows;
  return rows;
}

// The format interleaves rows in pairs, so a token in an even column also packs the next one. Any
// two rows form a matrix, wherever they lie.
void Rounder::pack_input(std::span<const Token> chunk, int64_t column) const {
  if (scratch_.input_rows.columns == 0 || column % 2 != 0) return;
  MatrixView pair = row_of(operands_.input, chunk[column].position);
  if (column + 1 < std::ssize(chunk)) {
    const std::byte* second = row_of(operands_.input, chunk[column + 1].position).data;
    pair.rows = 2;
    pair.row_stride = (second - pair.data) / size_of(pair.dtype);
  }
  scratch_.gradient_format->pack(pair, scratch_.input_rows.row_range(column, pair.rows));
}

void Rounder::pack_gradient(const Slab& slab, int64_t column, std::span<const Token> tokens) const {
  const MatrixView gradient = slab.products.column_range(0, std::ssize(tokens));
  for (int64_t i = 0; i < gradient.columns; ++i) {
    const int64_t row = label_among(tokens[i], slab.first_class, gradient.rows);
    if (row < 0) continue;
    label_gradient(column + i) = std::exchange(*reinterpret_cast<float*>(gradient.at(row, i)), 0);
  }
  if (scratch_.packed_gradient.columns == 0) return;
  pack_strip(gradient, scratch_.packed_gradient, column);
  pack_corrections(gradient, column, slab.first_class == 0);
}

void Rounder::pack_strip(const MatrixView& from, const MatrixView& packed, int64_t column) const {
  const matmul::Format& format = *scratch_.gradient_format;
  const MatrixView to = packed.row_range(0, from.rows).column_range(column, from.columns);
  // A product also reads the unused columns of the last strip.
  if (from.columns < format.strip) {
    std::fill_n(to.data, format.packed_bytes(from.rows, format.strip), std::byte{0});
  }
  format.pack(from, to);
}

void Rounder::pack_corrections(const MatrixView& gradient, int64_t column, bool first_slab) const {
  std::array<float, kWidestStrip> errors;
  engine_.sum_rounding_errors(gradient, errors.data());
  const MatrixView chosen = corrected_rows(gradient);
  std::array<float, kCorrectedClasses * kWidestStrip> corrections;
  for (int64_t i = 0; i < chosen.columns; ++i) {
    const auto size_at = [&](int64_t row) {
      return std::abs(reinterpret_cast<const float*>(chosen.data)[row * chosen.row_stride + i]);
    };
    double total = 0;
    for (int64_t row = 0; row < chosen.rows; ++row) total += size_at(row);
    // An infinite gradient has no rounding error to give back.
    const float error = std::isfinite(errors[i]) ? errors[i] : 0;
    const bool corrects = total > 0 && error != 0;
    const double scale = corrects ? error / total : 0;
    for (int64_t row = 0; row < chosen.rows; ++row) {
      corrections[row * chosen.columns + i] =
          corrects ? static_cast<float>(scale * size_at(row)) : 0;
    }
    residual(column + i) = (first_slab ? 0 : residual(column + i)) + (corrects ? 0 : error);
  }
  pack_strip(dense_in(corrections.data(), DType::kF32, chosen.rows, chosen.columns),
             scratch_.packed_corrections, column);
}

void Rounder::add_labels(const oar_executor& executor, std::span<const Token> tokens,
                         int64_t first_class, const MatrixView& weight_sums,
                         const MatrixView& bias_sums) const {
  // Each class belongs to one unit of work, so that no two threads add to the same sum.
  constexpr int64_t kUnits = 16;
  const int64_t classes = std::min(kSlabClasses, operands_.classes() - first_class);
  const int64_t labels = std::ssize(tokens) * classes / std::max<int64_t>(operands_.classes(), 1);
  const Work work = {kUnits, labels * weight_sums.columns / kUnits, Subnormals::kMayFlush};
  sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) {
    for (int64_t column = 0; column < std::ssize(tokens); ++column) {
      const int64_t row = label_among(tokens[column], first_class, classes);
      if (row < 0 || row % kUnits < begin || row % kUnits >= end) continue;
      const float gradient = label_gradient(column);
      if (bias_sums.columns != 0) *reinterpret_cast<float*>(bias_sums.at(row, 0)) += gradient;
      if (weight_sums.columns == 0) continue;
      add_rounded(gradient, row_of(operands_.input, tokens[column].position),
                  weight_sums.row_range(row, 1));
    }
    return 0.0;
  });
}

void Rounder::write_input_gradients(std::span<const Token> chunk, int64_t column,
                                    const MatrixView& rows) const {
  const MatrixView sums = scratch_.input_gradients.column_range(column, rows.rows).transposed();
  std::array<float, 8192> buffer;
  const int64_t step = std::ssize(buffer) / engine_.strip;
  for (int64_t first = 0; first < rows.columns; first += step) {
    const int64_t width = std::min(step, rows.columns - first);
    const MatrixView tile = dense_in(buffer.data(), DType::kF32, rows.rows, width);
    engine_.copy(sums.column_range(first, width), tile);
    for (int64_t i = 0; i < rows.rows; ++i) {
      const int64_t label = label_among(chunk[column + i], 0, operands_.classes());
      if (label < 0) continue;
      // A label without a gradient may be masked, and then its row may hold anything.
      const float gradient = label_gradient(column + i);
      add_rounded(gradient == 0 ? 0 : gradient + residual(column + i),
                  operands_.weight.row_range(label, 1).column_range(first, width),
                  tile.row_range(i, 1));
    }
    engine_.copy(tile, rows.column_range(first, width));
  }
}

float& Rounder::label_gradient(int64_t column) const {
  return *reinterpret_cast<float*>(scratch_.label_gradients.at(0, column));
}

float& Rounder::residual(int64_t column) const {
  return *reinterpret_cast<float*>(scratch_.residuals.at(0, column));
}

// The row is rounded to bfloat16, as it is in the products.
void Rounder::add_rounded(double factor, const MatrixView& row, const MatrixView& sum) const {
  if (row.dtype == DType::kBF16) return engine_.add_multiple(factor, row, sum);
  constexpr int64_t kPiece = 1024;
  std::array<uint16_t, kPiece> buffer;
  for (int64_t first = 0; first < row.columns; first += kPiece) {
    const MatrixView piece =
        dense_in(buffer.data(), DType::kBF16, 1, std::min(kPiece, row.columns - first));
    engine_.copy(row.column_range(first, piece.columns), piece);
    engine_.add_multiple(factor, piece, sum.column_range(first, piece.columns));
  }
}

}  // namespace oar::cpu::head
