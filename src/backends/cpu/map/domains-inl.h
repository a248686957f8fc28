// Checks the values of a block that an inner loop has read.
#if defined(OAR_CPU_MAP_DOMAINS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MAP_DOMAINS_INL_H_
#undef OAR_CPU_MAP_DOMAINS_INL_H_
#else
#define OAR_CPU_MAP_DOMAINS_INL_H_
#endif

#include "backends/cpu/map/inner_loop-inl.h"
#include "ops/op.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Visits each element of an input at least once.
template <class T, class Visit>
HWY_INLINE void for_each_vector(const Batch<T>& batch, size_t input, Visit visit) {
  const Stream<T> stream = batch.inputs[input];
  const ptrdiff_t last = (batch.length - Vec<T>::kLanes) & stream.mask;
  for (int line = 0; line < batch.lines; ++line) {
    const T* data = stream.data + line * stream.line_stride;
#pragma GCC unroll 4
    for (ptrdiff_t i = 0; i < last; i += Vec<T>::kLanes) visit(Vec<T>::load(data + i));
    visit(Vec<T>::load(data + last));
  }
}

template <class T>
HWY_NOINLINE bool is_in(Domain domain, const Batch<T>& batch, size_t input) {
  using V = Vec<T>;
  const typename V::Tag tag;
  if (domain == Domain::kNonNegative || domain == Domain::kProbability) {
    V lowest = 0;
    V highest = 1;
    for_each_vector(batch, input, [&](V x) OAR_LAMBDA {
      // A NaN input leaves both as they were, so NaN counts as valid.
      lowest = at_most(lowest, x);
      highest = at_least(highest, x);
    });
    return hn::AllTrue(tag, (lowest == 0).raw) &&
           (domain == Domain::kNonNegative || hn::AllTrue(tag, (highest == 1).raw));
  }
  V faults = 0;
  for_each_vector(batch, input, [&](V x) OAR_LAMBDA {
    faults = or_bits(faults, negated_mul_add(x, x, x));  // x - x^2 is 0 just at 0 and 1
  });
  return hn::AllTrue(tag, (faults == 0).raw);
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
