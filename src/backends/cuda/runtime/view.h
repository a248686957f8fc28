// A call's loop and operands, in the form that kernels take them.
#pragma once

#include <oarlock/plugin.h>

#include "backends/cuda/runtime/platform.cuh"

namespace oar::cuda {

enum class DType : uint8_t { kF64, kF32, kF16, kBF16, kI64, kI32, kU8, kBool };

OAR_HOST_DEVICE constexpr bool is_float(DType dtype) { return dtype <= DType::kBF16; }

OAR_HOST_DEVICE constexpr int size_of(DType dtype) {
  return (0x11482248 >> (4 * static_cast<int>(dtype))) & 15;  // a digit for each, from the right
}

inline DType dtype_of(oar_dtype dtype) {
  if (dtype.code == OAR_BF16.code) return DType::kBF16;
  if (dtype.code == OAR_BOOL.code) return DType::kBool;
  if (dtype.code == OAR_U8.code) return DType::kU8;
  if (dtype.code == OAR_I64.code) return dtype.bits == 64 ? DType::kI64 : DType::kI32;
  return dtype.bits == 64 ? DType::kF64 : dtype.bits == 32 ? DType::kF32 : DType::kF16;
}

inline char* address_of(const oar_tensor& tensor) {
  return tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
}

inline constexpr int kMaxRank = OAR_LOOP_MAX_RANK;

// Unlike those of oar_loop, these dimensions run from the innermost out.
struct Position {
  int64_t index[kMaxRank];
};

struct Loop {
  int rank;
  int64_t sizes[kMaxRank];
  int64_t count;
  int64_t axis_size;

  OAR_HOST_DEVICE Position locate(int64_t point) const {
    Position position = {};
#pragma unroll
    for (int d = 0; d < kMaxRank; ++d) {
      const int64_t outer = d + 1 < kMaxRank && d + 1 < rank ? point / sizes[d] : 0;
      position.index[d] = point - outer * sizes[d];
      point = outer;
    }
    return position;
  }
};

// One operand. Strides and offsets are in elements.
struct View {
  char* data;
  int64_t strides[kMaxRank];
  int64_t axis_stride;
  DType dtype;
  bool present;

  OAR_HOST_DEVICE explicit operator bool() const { return present; }

  OAR_HOST_DEVICE int64_t offset(const Position& position) const {
    int64_t sum = 0;
#pragma unroll
    for (int d = 0; d < kMaxRank; ++d) sum += position.index[d] * strides[d];
    return sum;
  }
};

// An array in the workspace, for a kernel that indexes it itself.
inline View dense_view(void* data, DType dtype) {
  return {static_cast<char*>(data), {}, 0, dtype, true};
}

// A constant in both float types, so that kernels need not convert it.
struct Number {
  Number() = default;
  Number(double value) : wide(value), narrow(static_cast<float>(value)) {}

  template <class T>
  OAR_HOST_DEVICE T as() const {
    if constexpr (sizeof(T) == sizeof wide) {
      return wide;
    } else {
      return narrow;
    }
  }

  double wide;
  float narrow;
};

}  // namespace oar::cuda
