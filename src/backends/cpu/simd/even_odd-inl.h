// Converts two vectors' worth of bfloat16 without a shuffle. A bfloat16 is the upper half of a
// float, so if one vector takes the even elements and the other the odd ones, each element stays in
// its own 32-bit lane.
#if defined(OAR_CPU_SIMD_EVEN_ODD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SIMD_EVEN_ODD_INL_H_
#undef OAR_CPU_SIMD_EVEN_ODD_INL_H_
#else
#define OAR_CPU_SIMD_EVEN_ODD_INL_H_
#endif

#include "backends/cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
HWY_INLINE Pair<Vec<float>> load_even_odd(const uint16_t* from) {
  const auto words = hn::BitCast(Words(), hn::LoadU(hn::ScalableTag<uint16_t>(), from));
  return {hn::BitCast(Floats(), hn::ShiftLeft<16>(words)),
          hn::BitCast(Floats(), hn::And(words, hn::Set(Words(), 0xFFFF0000)))};
}

// Rounding could carry out of a NaN's lower half and make it a number, so that half must be 0. It
// is for a NaN that came from a bfloat16, from an invalid operation or from BFloat16::roundable.
HWY_INLINE void store_even_odd(Pair<Vec<float>> values, uint16_t* to) {
  const hn::ScalableTag<uint16_t> tag;
  const auto even = hn::ShiftRight<16>(round_above<16>(hn::BitCast(Words(), values.first.raw)));
  const auto odd = round_above<16>(hn::BitCast(Words(), values.second.raw));
  hn::StoreU(hn::OddEven(hn::BitCast(tag, odd), hn::BitCast(tag, even)), tag, to);
}
#endif

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
