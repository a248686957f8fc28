// The row formulas, and what it takes to run them on a team of threads.
#pragma once

#include "backends/cuda/primitives/packet.cuh"
#include "backends/cuda/primitives/reduce.cuh"
#include "formulas/rows/denominator.h"

namespace oar::cuda {

#include "formulas/rows/double.inc"
#include "formulas/rows/logits.inc"
#include "formulas/rows/stats.inc"
// This needs the statistics.
#include "formulas/rows/objectives.inc"

template <class T>
using Stats = SoftmaxStats<Real<T>>;

// `To` is a Real or a double.
template <class To, class T>
OAR_DEVICE SoftmaxStats<To> convert(const Stats<T>& from) {
  return {from.max.raw,          from.maxima.raw,        from.others.raw,     from.exp_gap.raw,
          from.exp_upstream.raw, from.target_weight.raw, from.target_gap.raw, from.argmax.raw};
}

// One thread's place in a team that merges a row's parts. See OneThread.
struct TeamMember {
  int member;
  int size;
  void* scratch;

  template <class Count, class Visit>
  OAR_DEVICE void for_each(Count parts, Visit visit) const {
#pragma unroll 1
    for (Count i = member; i < parts; i += size) visit(i);
  }
  OAR_DEVICE auto max(auto own) const { return Team{1, size}.reduce(own, Max{}, scratch); }
  OAR_DEVICE auto sum(auto own) const { return Team{1, size}.reduce(own, Add{}, scratch); }
};

// exp(z - max) for logits of type S. A 16-bit row leaves a device too few instructions for each
// byte to run a polynomial; its gaps are nearly always exact, which makes room for this one's
// rounding.
template <class S>
OAR_DEVICE Real<Compute<S>> exponential(Real<Compute<S>> gap) {
  if constexpr (sizeof(S) == 2) {
    return approximate_exp2((gap * (1 / kLn2)).raw);
  } else {
    return exp_of_gap(gap);
  }
}

}  // namespace oar::cuda
