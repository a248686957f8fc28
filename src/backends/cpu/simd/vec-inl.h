// The vector type that formulas and kernels are written in, and the formulas themselves.
//
// Like every -inl.h header, this is compiled once for each instruction set.
#if defined(OAR_CPU_SIMD_VEC_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SIMD_VEC_INL_H_
#undef OAR_CPU_SIMD_VEC_INL_H_
#else
#define OAR_CPU_SIMD_VEC_INL_H_
#endif

#include "backends/cpu/simd/targets.h"

// After targets.h.
#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#undef OAR_FORMULA
#define OAR_FORMULA HWY_ATTR HWY_INLINE

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr bool kIsX86 = HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;
inline constexpr bool kFusesMulAdd =
    HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == OAR_HWY_NEON;

template <class T>
struct Mask {
  hn::Mask<hn::ScalableTag<T>> raw;

  friend OAR_FORMULA Mask operator&(Mask a, Mask b) { return {hn::And(a.raw, b.raw)}; }
  friend OAR_FORMULA Mask operator|(Mask a, Mask b) { return {hn::Or(a.raw, b.raw)}; }
};

// A number converts to a vector of that value, so that formulas read as they would for scalars.
template <class T>
struct Vec {
  using Scalar = T;
  using Tag = hn::ScalableTag<T>;
  using BitsTag = hn::RebindToUnsigned<Tag>;
  static constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag()));

  Vec() = default;
  OAR_FORMULA Vec(hn::Vec<Tag> lanes) : raw(lanes) {}  // NOLINT(google-explicit-constructor)
  template <class Number>
  requires std::is_arithmetic_v<Number> OAR_FORMULA
  Vec(Number value)  // NOLINT(google-explicit-constructor)
      : raw(hn::Set(Tag(), static_cast<T>(value))) {}

  static OAR_FORMULA Vec load(const T* from) { return hn::LoadU(Tag(), from); }
  OAR_FORMULA void store(T* to) const { hn::StoreU(raw, Tag(), to); }
  static OAR_FORMULA Mask<T> first_lanes(int count) { return {hn::FirstN(Tag(), count)}; }

  friend OAR_FORMULA Vec operator+(Vec a, Vec b) { return hn::Add(a.raw, b.raw); }
  friend OAR_FORMULA Vec operator-(Vec a, Vec b) { return hn::Sub(a.raw, b.raw); }
  friend OAR_FORMULA Vec operator*(Vec a, Vec b) { return hn::Mul(a.raw, b.raw); }
  friend OAR_FORMULA Vec operator/(Vec a, Vec b) { return hn::Div(a.raw, b.raw); }
  friend OAR_FORMULA Vec operator-(Vec a) { return hn::Neg(a.raw); }
  friend OAR_FORMULA Mask<T> operator==(Vec a, Vec b) { return {hn::Eq(a.raw, b.raw)}; }
  friend OAR_FORMULA Mask<T> operator<(Vec a, Vec b) { return {hn::Lt(a.raw, b.raw)}; }
  friend OAR_FORMULA Mask<T> operator>(Vec a, Vec b) { return {hn::Lt(b.raw, a.raw)}; }
  friend OAR_FORMULA Mask<T> operator<=(Vec a, Vec b) { return {hn::Le(a.raw, b.raw)}; }

  hn::Vec<Tag> raw;
};

// ---- The primitives that formulas need ----

template <class T>
OAR_FORMULA Vec<T> select(Mask<T> mask, Vec<T> yes, Vec<T> no) {
  return hn::IfThenElse(mask.raw, yes.raw, no.raw);
}

template <class T>
OAR_FORMULA Vec<T> zero_if(Mask<T> mask, Vec<T> otherwise) {
  return hn::IfThenZeroElse(mask.raw, otherwise.raw);
}

template <class T>
OAR_FORMULA Vec<T> one_if(Mask<T> mask) {
  return hn::IfThenElseZero(mask.raw, Vec<T>(1).raw);
}

// max(x, bound) and min(x, bound), which return NaN if x is NaN. On x86, the instructions return
// their second operand when either is NaN, so x goes second.
template <class T>
OAR_FORMULA Vec<T> at_least(Vec<T> x, Vec<T> bound) {
  if constexpr (kIsX86) return hn::Max(bound.raw, x.raw);
  return select(x < bound, bound, x);
}

template <class T>
OAR_FORMULA Vec<T> at_most(Vec<T> x, Vec<T> bound) {
  if constexpr (kIsX86) return hn::Min(bound.raw, x.raw);
  return select(x > bound, bound, x);
}

template <class T>
OAR_FORMULA Vec<T> or_bits(Vec<T> a, Vec<T> b) {
  return hn::Or(a.raw, b.raw);
}

template <int kCount, class T>
OAR_FORMULA Vec<T> shift_bits_left(Vec<T> x) {
  const auto bits = hn::BitCast(typename Vec<T>::BitsTag(), x.raw);
  return hn::BitCast(typename Vec<T>::Tag(), hn::ShiftLeft<kCount>(bits));
}

template <int kCount, class T>
OAR_FORMULA Vec<T> shift_bits_right(Vec<T> x) {
  const auto bits = hn::BitCast(typename Vec<T>::BitsTag(), x.raw);
  return hn::BitCast(typename Vec<T>::Tag(), hn::ShiftRight<kCount>(bits));
}

template <class T>
OAR_FORMULA Vec<T> abs(Vec<T> x) {
  return hn::AndNot(Vec<T>(-0.0).raw, x.raw);
}

template <class T>
OAR_FORMULA Vec<T> negative_abs(Vec<T> x) {
  return or_bits(x, Vec<T>(-0.0));
}

template <class T>
OAR_FORMULA Vec<T> with_sign_of(Vec<T> sign, Vec<T> magnitude) {
  return hn::CopySignToAbs(magnitude.raw, sign.raw);
}

// a b + c and c - a b, fused where the processor can.
template <class T>
OAR_FORMULA Vec<T> mul_add(Vec<T> a, Vec<T> b, Vec<T> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

template <class T>
OAR_FORMULA Vec<T> negated_mul_add(Vec<T> a, Vec<T> b, Vec<T> c) {
  return hn::NegMulAdd(a.raw, b.raw, c.raw);
}

// a b + c without rounding the product first. Use it where c cancels most of the product, since the
// rounding error would then be a large part of the result.
template <class T>
OAR_FORMULA Vec<T> exact_mul_add(Vec<T> a, Vec<T> b, Vec<T> c) {
  if constexpr (kFusesMulAdd) return mul_add(a, b, c);
  // Without FMA, split each factor into a high and a low half. The high halves have so few bits
  // that their product is exact.
  constexpr int kCut = sizeof(T) == 8 ? 27 : 12;
  const Vec<T> a_high = shift_bits_left<kCut>(shift_bits_right<kCut>(a));
  const Vec<T> b_high = shift_bits_left<kCut>(shift_bits_right<kCut>(b));
  return (a_high * b_high + c) + (a_high * (b - b_high) + (a - a_high) * b);
}

inline constexpr int kCacheLine = 64;

// The address is an integer because it may lie past the tensor, which is undefined for a pointer.
template <int kLocality = 3>
HWY_INLINE void prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kLocality);
}

#include "formulas/elementary.inc"
// The order matters, as each of these uses the ones before it. A formula that only one file needs
// is included in that file.
#include "formulas/pointwise/activations.inc"

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
