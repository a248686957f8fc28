// The number type that formulas are written in, one lane wide, and the formulas themselves.
//
// Every operation is IEEE's and the compiler fuses none, so a device and the emulator give the same
// bits.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "backends/cuda/runtime/platform.cuh"

#define OAR_FORMULA OAR_DEVICE

namespace oar::cuda {

inline constexpr bool kFusesMulAdd = true;

template <class T>
struct Mask {
  bool raw;

  OAR_DEVICE explicit operator bool() const { return raw; }
  friend OAR_DEVICE Mask operator&(Mask a, Mask b) { return {a.raw && b.raw}; }
  friend OAR_DEVICE Mask operator|(Mask a, Mask b) { return {a.raw || b.raw}; }
};

// Wraps T so that arithmetic with a double constant stays in T, where a bare float would be
// promoted to double.
template <class T>
struct Real {
  using Scalar = T;
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

  Real() = default;
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  OAR_HOST_DEVICE Real(Number value) : raw(static_cast<T>(value)) {}

  friend OAR_DEVICE Real operator+(Real a, Real b) { return a.raw + b.raw; }
  friend OAR_DEVICE Real operator-(Real a, Real b) { return a.raw - b.raw; }
  friend OAR_DEVICE Real operator*(Real a, Real b) { return a.raw * b.raw; }
  friend OAR_DEVICE Real operator/(Real a, Real b) { return a.raw / b.raw; }
  friend OAR_DEVICE Real operator-(Real a) { return -a.raw; }
  friend OAR_DEVICE Mask<T> operator==(Real a, Real b) { return {a.raw == b.raw}; }
  friend OAR_DEVICE Mask<T> operator<(Real a, Real b) { return {a.raw < b.raw}; }
  friend OAR_DEVICE Mask<T> operator>(Real a, Real b) { return {a.raw > b.raw}; }
  friend OAR_DEVICE Mask<T> operator<=(Real a, Real b) { return {a.raw <= b.raw}; }

  T raw;
};

template <class To, class From>
OAR_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T>
OAR_DEVICE typename Real<T>::Bits bits_of(Real<T> x) {
  return bit_cast<typename Real<T>::Bits>(x.raw);
}

// ---- The primitives that formulas need, as in backends/cpu/simd/vec-inl.h ----

template <class T>
OAR_DEVICE Real<T> select(Mask<T> mask, Real<T> yes, Real<T> no) {
  return mask ? yes.raw : no.raw;
}

template <class T>
OAR_DEVICE Real<T> zero_if(Mask<T> mask, Real<T> otherwise) {
  return mask ? T{0} : otherwise.raw;
}

template <class T>
OAR_DEVICE Real<T> one_if(Mask<T> mask) {
  return mask ? T{1} : T{0};
}

// max(x, bound) and min(x, bound), which return NaN if x is NaN.
template <class T>
OAR_DEVICE Real<T> at_least(Real<T> x, Real<T> bound) {
  return select(x < bound, bound, x);
}

template <class T>
OAR_DEVICE Real<T> at_most(Real<T> x, Real<T> bound) {
  return select(x > bound, bound, x);
}

template <class T>
OAR_DEVICE Real<T> or_bits(Real<T> a, Real<T> b) {
  return bit_cast<T>(bits_of(a) | bits_of(b));
}

template <int kCount, class T>
OAR_DEVICE Real<T> shift_bits_left(Real<T> x) {
  return bit_cast<T>(bits_of(x) << kCount);
}

template <int kCount, class T>
OAR_DEVICE Real<T> shift_bits_right(Real<T> x) {
  return bit_cast<T>(bits_of(x) >> kCount);
}

template <class T>
OAR_DEVICE Real<T> abs(Real<T> x) {
  return std::fabs(x.raw);
}

template <class T>
OAR_DEVICE Real<T> negative_abs(Real<T> x) {
  return -abs(x);
}

template <class T>
OAR_DEVICE Real<T> with_sign_of(Real<T> sign, Real<T> magnitude) {
  return std::copysign(magnitude.raw, sign.raw);
}

template <class T>
OAR_DEVICE Real<T> mul_add(Real<T> a, Real<T> b, Real<T> c) {
  return std::fma(a.raw, b.raw, c.raw);
}

template <class T>
OAR_DEVICE Real<T> negated_mul_add(Real<T> a, Real<T> b, Real<T> c) {
  return mul_add(-a, b, c);
}

template <class T>
OAR_DEVICE Real<T> exact_mul_add(Real<T> a, Real<T> b, Real<T> c) {
  return mul_add(a, b, c);
}

#include "formulas/elementary.inc"
// The order matters, as each of these uses the ones before it.
#include "formulas/pointwise/activations.inc"

}  // namespace oar::cuda
