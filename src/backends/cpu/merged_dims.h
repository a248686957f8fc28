// Views tensors of any rank as matrices, for kernels that take tensors without a planned loop.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/matmul/matrix_view.h"
#include "base/tensor.h"

namespace oar::cpu {

// The dimensions d of several tensors for which keep(d) holds. Neighbours become one dimension
// where one stride steps through both in every tensor. A "line" runs along the last dimension, and
// lines are numbered in row-major order.
template <size_t kTensors>
class MergedDims {
 public:
  template <class Keep>
  MergedDims(const std::array<const Tensor*, kTensors>& tensors, const Keep& keep) {
    for (int d = 0; d < tensors[0]->rank(); ++d) {
      const int64_t size = tensors[0]->shape[d];
      if (!keep(d) || size == 1) continue;
      const int last = sizes_.size() - 1;
      bool adjacent = last >= 0;
      for (size_t t = 0; adjacent && t < kTensors; ++t) {
        adjacent = strides_[t][last] == tensors[t]->strides[d] * size;
      }
      adjacent ? void(sizes_[last] *= size) : sizes_.push_back(size);
      for (size_t t = 0; t < kTensors; ++t) {
        const int64_t stride = tensors[t]->strides[d];
        adjacent ? void(strides_[t][last] = stride) : strides_[t].push_back(stride);
      }
    }
  }

  int64_t length() const { return sizes_.size() > 0 ? sizes_[sizes_.size() - 1] : 1; }
  int64_t stride(size_t t) const { return sizes_.size() > 0 ? strides_[t][sizes_.size() - 1] : 0; }
  int64_t lines() const { return Dims(sizes_.data(), std::max(sizes_.size() - 1, 0)).product(); }

  // Where a line starts in tensor `t`, in elements.
  int64_t offset(size_t t, int64_t line) const {
    int64_t offset = 0;
    for (int d = sizes_.size() - 2; d >= 0; --d) {
      offset += line % sizes_[d] * strides_[t][d];
      line /= sizes_[d];
    }
    return offset;
  }

  // Removes the last dimension.
  MergedDims outer() const {
    MergedDims rest = *this;
    const int rank = std::max(sizes_.size() - 1, 0);
    rest.sizes_.assign(sizes_.data(), rank);
    return rest;
  }

 private:
  Dims sizes_;
  std::array<Dims, kTensors> strides_;
};

// A matrix that starts `offset` elements into the tensor.
inline MatrixView matrix_of(const Tensor& tensor, int64_t offset, int64_t rows, int64_t columns,
                            int64_t row_stride, int64_t column_stride) {
  std::byte* data = tensor.data != nullptr ? tensor.data + offset * size_of(tensor.dtype) : nullptr;
  return {data, tensor.dtype, rows, columns, row_stride, column_stride};
}

}  // namespace oar::cpu
