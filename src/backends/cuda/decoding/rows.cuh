// The rows of `top_k` and `sample`, a block of threads to each. They take no planned loop, because
// that goes in memory order, and a row's random numbers depend on its number in row-major order.
#pragma once

#include <bit>

#include "backends/cuda/primitives/element.cuh"
#include "backends/cuda/runtime/call.h"

namespace oar::cuda {

inline constexpr int kMostDecodingThreads = 512;

// One row of a tensor.
struct StridedRow {
  char* data;
  int64_t first;  // in elements, as the stride is
  int64_t stride;
  DType dtype;

  OAR_DEVICE int64_t offset(int j) const { return first + j * stride; }
  OAR_DEVICE char* element(int j) const { return data + offset(j) * size_of(dtype); }
  template <class T>
  OAR_DEVICE T load(int j) const {
    return load_float<T>(data, dtype, offset(j));
  }
};

// The rows of a call's three operands. Each has the first one's shape, apart from the axis.
struct StridedRows {
  static constexpr int kOperands = 3;
  static constexpr int kMostDimensions = 64;

  struct Dimension {
    int64_t size;
    int64_t strides[kOperands];
  };

  // `unused` is an operand that has no rows, if there is one.
  explicit StridedRows(const Call& call, int unused = -1) {
    const oar_tensor& primary = call.tensor(0);
    const int axis = call.raw.axis;
    const auto stride_along = [&](int operand, int d) -> int64_t {
      if (operand == unused || primary.ndim == 0) return 0;
      const oar_tensor& tensor = call.tensor(operand);
      if (tensor.ndim == primary.ndim) return tensor.strides[d];
      return d == axis ? 0 : tensor.strides[d > axis ? d - 1 : d];
    };
    for (int i = 0; i < kOperands; ++i) {
      if (i == unused) continue;
      first_rows[i] = {address_of(call.tensor(i)), 0, stride_along(i, axis), call.dtype(i)};
    }
    for (int d = primary.ndim - 1; d >= 0; --d) {
      if (d == axis || primary.shape[d] == 1) continue;
      count *= primary.shape[d];
      dimensions[rank].size = primary.shape[d];
      for (int i = 0; i < kOperands; ++i) dimensions[rank].strides[i] = stride_along(i, d);
      ++rank;
    }
    const int64_t length = primary.ndim > 0 ? primary.shape[axis] : 1;
    if (length > int64_t{1} << 30) {
      throw Error(OAR_UNSUPPORTED,
                  "expected rows of at most 2^30 elements, got " + std::to_string(length));
    }
    classes = static_cast<int>(length);
  }

  // A power of two, with about eight classes for each thread.
  int threads() const {
    const auto wanted = static_cast<int>(std::bit_ceil(static_cast<unsigned>(classes / 8)));
    return lesser(greater(wanted, kWarpSize), kMostDecodingThreads);
  }

  OAR_DEVICE StridedRow row(int operand, int64_t number) const {
    StridedRow row = first_rows[operand];
#pragma unroll 1
    for (int d = 0; d < rank; ++d) {
      row.first += number % dimensions[d].size * dimensions[d].strides[operand];
      number /= dimensions[d].size;
    }
    return row;
  }

  int64_t count = 1;
  int classes = 0;
  int rank = 0;
  StridedRow first_rows[kOperands] = {};
  Dimension dimensions[kMostDimensions] = {};  // innermost first
};

}  // namespace oar::cuda
