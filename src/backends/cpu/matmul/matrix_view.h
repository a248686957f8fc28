#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace oar::cpu {

// A matrix of any float type. Strides count elements.
//
// A packed matrix is stored in strips, one after another. Each is a few columns wide, dense and
// row-major, which is the order in which a product reads its right factor.
//
// In a matrix of pairs, each strip has rows 2p and 2p + 1 interleaved, as the bfloat16 dot-product
// instructions read them (Intel calls this the VNNI layout). Only its even rows have an address, so
// a range of rows must start at one. Only pack_pairs() writes it, and only a product reads it.
struct MatrixView {
  std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t strip = 0;  // the columns in each; 0 if there are no strips
  int64_t strip_stride = 0;

  static MatrixView in_strips(std::byte* data, DType dtype, int64_t rows, int64_t columns,
                              int64_t strip) {
    return {data, dtype, rows, columns, strip, 1, strip, rows * strip};
  }

  static MatrixView in_pairs(std::byte* data, int64_t rows, int64_t columns, int64_t strip) {
    return {data, DType::kBF16, rows, columns, strip, 2, strip, (rows + rows % 2) * strip};
  }

  std::byte* at(int64_t row, int64_t column) const {
    const int64_t across = strip == 0
                               ? column * column_stride
                               : column / strip * strip_stride + column % strip * column_stride;
    return data + (row * row_stride + across) * size_of(dtype);
  }

  MatrixView row_range(int64_t first, int64_t count) const {
    MatrixView part = *this;
    part.rows = count;
    if (count > 0 && columns > 0) part.data = at(first, 0);
    return part;
  }

  // If there are strips, the range must start at the edge of one, or lie within one.
  MatrixView column_range(int64_t first, int64_t count) const {
    MatrixView part = *this;
    part.columns = count;
    if (count > 0 && rows > 0) part.data = at(0, first);
    if (count <= strip) part.strip = 0;
    return part;
  }

  // For a view without strips.
  MatrixView transposed() const { return {data, dtype, columns, rows, column_stride, row_stride}; }
};

}  // namespace oar::cpu
