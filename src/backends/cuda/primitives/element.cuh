// Loads and stores of single elements, whose dtype is known when compiling or only when running.
#pragma once

#include <type_traits>

#include "backends/cuda/runtime/view.h"

namespace oar::cuda {

// The type that arithmetic on stored type S is done in.
template <class S>
using Compute = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class S>
inline constexpr DType kDTypeOf = std::is_same_v<S, double>   ? DType::kF64
                                  : std::is_same_v<S, float>  ? DType::kF32
                                  : std::is_same_v<S, __half> ? DType::kF16
                                                              : DType::kBF16;

// Calls `use` with a value of the stored type of a float dtype.
template <class Use>
void with_float_type(DType dtype, Use use) {
  switch (dtype) {
    case DType::kF64: return use(double{});
    case DType::kF32: return use(float{});
    case DType::kF16: return use(__half{});
    default: return use(__nv_bfloat16{});
  }
}

template <class Use>
void with_compute_type(DType dtype, Use use) {
  return dtype == DType::kF64 ? use(double{}) : use(float{});
}

OAR_DEVICE double widen(double x) { return x; }
OAR_DEVICE float widen(float x) { return x; }
OAR_DEVICE float widen(__half x) { return __half2float(x); }
OAR_DEVICE float widen(__nv_bfloat16 x) { return __bfloat162float(x); }

// Rounds once, to nearest even.
template <class S, class T>
OAR_DEVICE S narrow(T x) {
  constexpr bool kFromDouble = std::is_same_v<T, double>;
  if constexpr (std::is_same_v<S, __half>) {
    return kFromDouble ? __double2half(x) : __float2half_rn(x);
  } else if constexpr (std::is_same_v<S, __nv_bfloat16>) {
    return kFromDouble ? __double2bfloat16(x) : __float2bfloat16_rn(x);
  } else {
    return static_cast<S>(x);
  }
}

// From an integer or boolean tensor.
OAR_DEVICE int64_t load_integer(const void* data, DType dtype, int64_t offset) {
  if (dtype == DType::kI64) return static_cast<const int64_t*>(data)[offset];
  if (dtype == DType::kI32) return static_cast<const int32_t*>(data)[offset];
  const uint8_t byte = static_cast<const uint8_t*>(data)[offset];
  return dtype == DType::kBool && byte != 0 ? 1 : byte;
}

template <class T>
OAR_DEVICE T load_float(const void* data, DType dtype, int64_t offset) {
  if (dtype == DType::kF32) return static_cast<const float*>(data)[offset];
  if (dtype == DType::kBF16) return widen(static_cast<const __nv_bfloat16*>(data)[offset]);
  if (dtype == DType::kF16) return widen(static_cast<const __half*>(data)[offset]);
  return static_cast<T>(static_cast<const double*>(data)[offset]);
}

// From a tensor of any dtype.
template <class T>
OAR_DEVICE T load(const void* data, DType dtype, int64_t offset) {
  return is_float(dtype) ? load_float<T>(data, dtype, offset)
                         : static_cast<T>(load_integer(data, dtype, offset));
}

// To a tensor of any float dtype.
template <class T>
OAR_DEVICE void store(void* data, DType dtype, int64_t offset, T value) {
  if (dtype == DType::kF32) {
    static_cast<float*>(data)[offset] = narrow<float>(value);
  } else if (dtype == DType::kBF16) {
    static_cast<__nv_bfloat16*>(data)[offset] = narrow<__nv_bfloat16>(value);
  } else if (dtype == DType::kF16) {
    static_cast<__half*>(data)[offset] = narrow<__half>(value);
  } else {
    static_cast<double*>(data)[offset] = value;
  }
}

template <class T>
OAR_DEVICE T load(const View& view, int64_t offset) {
  return load<T>(view.data, view.dtype, offset);
}

template <class T>
OAR_DEVICE T load_float(const View& view, int64_t offset) {
  return load_float<T>(view.data, view.dtype, offset);
}

template <class T>
OAR_DEVICE void store(const View& view, int64_t offset, T value) {
  store(view.data, view.dtype, offset, value);
}

// Copies one element of `size` bytes as it is.
OAR_DEVICE void copy_element(void* to, const void* from, int size) {
  if (size == 2) {
    *static_cast<uint16_t*>(to) = *static_cast<const uint16_t*>(from);
  } else if (size == 4) {
    *static_cast<uint32_t*>(to) = *static_cast<const uint32_t*>(from);
  } else if (size == 8) {
    *static_cast<uint64_t*>(to) = *static_cast<const uint64_t*>(from);
  } else {
    *static_cast<uint8_t*>(to) = *static_cast<const uint8_t*>(from);
  }
}

}  // namespace oar::cuda
