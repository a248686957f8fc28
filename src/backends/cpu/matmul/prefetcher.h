// Prefetches a little at a time from inside a product's inner loop. Issuing the prefetches all at
// once would fill the processor's queue of cache misses and stall the arithmetic.
//
// Addresses are integers because they may run past the matrix, which is undefined for a pointer.
#pragma once

#include "backends/cpu/matmul/matrix_view.h"
#include "base/dims.h"

namespace oar::cpu::matmul {

inline void prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// For contiguous memory.
class RunPrefetcher {
 public:
  RunPrefetcher() = default;
  RunPrefetcher(const std::byte* start, int64_t step_bytes)
      : address_(reinterpret_cast<uintptr_t>(start)), step_bytes_(step_bytes) {}

  void step() {
    prefetch(address_);
    address_ += step_bytes_;
  }

 private:
  uintptr_t address_ = 0;
  int64_t step_bytes_ = 0;
};

// Prefetches a matrix in about `steps` steps. If neither its rows nor its columns are dense, it
// stays on the first element.
class RowsPrefetcher {
 public:
  RowsPrefetcher() = default;
  RowsPrefetcher(MatrixView matrix, int64_t steps)
      : row_(reinterpret_cast<uintptr_t>(matrix.data)) {
    if (matrix.strip != 0) matrix = strips_as_rows(matrix);
    if (matrix.column_stride != 1) matrix = matrix.transposed();
    if (matrix.column_stride != 1 || matrix.rows == 0 || matrix.columns == 0 || steps == 0) return;
    row_bytes_ = matrix.columns * size_of(matrix.dtype);
    row_stride_ = matrix.row_stride * size_of(matrix.dtype);
    constexpr int64_t kLineBytes = 64;
    // The rest of a row takes a prefetch of its own, however short it is. Counting only bytes would
    // leave the last rows out.
    lines_per_step_ = ceil_div(matrix.rows * ceil_div(row_bytes_, kLineBytes), steps);
    const int64_t prefetches_per_row = lines_per_step_ * steps / matrix.rows;
    advance_ = ceil_div(row_bytes_, prefetches_per_row);
  }

  void step() {
    int64_t lines = lines_per_step_;
    do {
      prefetch(row_ + offset_);
      offset_ += advance_;
      if (offset_ >= row_bytes_) {
        offset_ = 0;
        row_ += row_stride_;
      }
    } while (--lines != 0);
  }

 private:
  // The rows of one strip follow each other in memory.
  static MatrixView strips_as_rows(const MatrixView& matrix) {
    const int64_t strips = ceil_div(matrix.columns, matrix.strip);
    return {matrix.data, matrix.dtype, strips, matrix.rows * matrix.strip, matrix.strip_stride, 1};
  }

  uintptr_t row_ = 0;
  int64_t offset_ = 0;
  int64_t row_bytes_ = 1;
  int64_t row_stride_ = 0;
  int64_t lines_per_step_ = 1;
  int64_t advance_ = 0;  // in bytes, from one prefetch to the next
};

}  // namespace oar::cpu::matmul
