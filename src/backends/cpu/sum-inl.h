// Adds up a dense run in float64.
#if defined(OAR_CPU_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SUM_INL_H_
#undef OAR_CPU_SUM_INL_H_
#else
#define OAR_CPU_SUM_INL_H_
#endif

#include "backends/cpu/vec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Four vectors are first added in their own type, as widening each would cost more than the rest.
template <class T>
HWY_INLINE double sum_of(const T* values, int count) {
  using Wide = Vec<double>;
  constexpr int kLanes = Wide::kLanes;
  const auto four_at = [](const T* at) OAR_LAMBDA -> Wide {
    const hn::Rebind<T, Wide::Tag> tag;
    const auto low = hn::Add(hn::LoadU(tag, at), hn::LoadU(tag, at + kLanes));
    const auto high = hn::Add(hn::LoadU(tag, at + 2 * kLanes), hn::LoadU(tag, at + 3 * kLanes));
    if constexpr (std::is_same_v<T, double>) {
      return hn::Add(low, high);
    } else {
      return hn::PromoteTo(Wide::Tag(), hn::Add(low, high));
    }
  };
  Wide sums = 0;
  int i = 0;
  for (; i + 8 * kLanes <= count; i += 8 * kLanes) {
    sums = sums + (four_at(values + i) + four_at(values + i + 4 * kLanes));
  }
  double sum = hn::GetLane(hn::SumOfLanes(Wide::Tag(), sums.raw));
  for (; i < count; ++i) sum += values[i];
  return sum;
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
