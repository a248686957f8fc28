// Adds up a dense run in float64.
#if defined(OAR_CPU_SIMD_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SIMD_SUM_INL_H_
#undef OAR_CPU_SIMD_SUM_INL_H_
#else
#define OAR_CPU_SIMD_SUM_INL_H_
#endif

#include <array>

#include "backends/cpu/simd/vec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Each group of four vectors is added in its own type first, because converting every vector to
// float64 would take longer than the additions.
template <class T>
double sum_of(const T* values, int count) {
  using Wide = Vec<double>;
  constexpr int kWidth = 8;  // partial sums; fixed, so that the vector width does not change them
  static_assert(kWidth % Wide::kLanes == 0);
  const auto four_at = [](const T* at) OAR_LAMBDA -> Wide {
    const hn::Rebind<T, Wide::Tag> tag;
    const auto low = hn::Add(hn::LoadU(tag, at), hn::LoadU(tag, at + kWidth));
    const auto high = hn::Add(hn::LoadU(tag, at + 2 * kWidth), hn::LoadU(tag, at + 3 * kWidth));
    if constexpr (std::is_same_v<T, double>) {
      return hn::Add(low, high);
    } else {
      return hn::PromoteTo(Wide::Tag(), hn::Add(low, high));
    }
  };
  std::array<Wide, kWidth / Wide::kLanes> sums;
  for (Wide& sum : sums) sum = 0;
  int i = 0;
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    for (size_t k = 0; k < sums.size(); ++k) {
      sums[k] = sums[k] + four_at(values + i + k * Wide::kLanes);
    }
  }
  double sum = 0;
  for (; i < count; ++i) sum += values[i];
  for (const Wide part : sums) sum += hn::GetLane(hn::SumOfLanes(Wide::Tag(), part.raw));
  return sum;
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
