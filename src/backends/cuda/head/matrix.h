#pragma once

#include "backends/cuda/runtime/view.h"

namespace oar::cuda::head {

// A matrix on the device. Strides are in elements. An absent one has neither rows nor columns.
struct Matrix {
  char* data = nullptr;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  bool is_empty() const { return rows == 0 || columns == 0; }
  bool is_aligned() const { return misalignment(data) % size_of(dtype) == 0; }
  Matrix transposed() const { return {data, dtype, columns, rows, column_stride, row_stride}; }

  Matrix row_range(int64_t first, int64_t count) const {
    char* start = data == nullptr ? nullptr : data + first * row_stride * size_of(dtype);
    return {start, dtype, count, columns, row_stride, column_stride};
  }
  Matrix column_range(int64_t first, int64_t count) const {
    return transposed().row_range(first, count).transposed();
  }

  // For one whose elements are T, side by side.
  template <class T>
  OAR_HOST_DEVICE T* row(int64_t index) const {
    return reinterpret_cast<T*>(data) + index * row_stride;
  }
};

}  // namespace oar::cuda::head
