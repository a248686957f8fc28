// The vector code of the Rounder. engine.h says what it does.
#if defined(OAR_CPU_HEAD_ROUNDING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_ROUNDING_INL_H_
#undef OAR_CPU_HEAD_ROUNDING_INL_H_
#else
#define OAR_CPU_HEAD_ROUNDING_INL_H_
#endif

#include "backends/cpu/matmul/matrix_view.h"
#include "backends/cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

inline void sum_rounding_errors(const MatrixView& strip, float* sums) {
  using V = Vec<float>;
  for (int64_t column = 0; column < strip.columns; column += V::kLanes) {
    const float* values = reinterpret_cast<const float*>(strip.data) + column;
    V sum = 0;
    for (int64_t row = 0; row < strip.rows; ++row, values += strip.row_stride) {
      const V value = V::load(values);
      const auto rounded = hn::ShiftLeft<16>(round_off<16>(hn::BitCast(Words(), value.raw)));
      sum = sum + (value - V(hn::BitCast(Floats(), rounded)));
    }
    sum.store(sums + column);
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
