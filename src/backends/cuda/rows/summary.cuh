// What a row op learns from one part of a row, in a form that the other parts' can be added to.
#pragma once

#include "backends/cuda/primitives/packet.cuh"
#include "backends/cuda/primitives/reduce.cuh"

namespace oar::cuda {

// An op leaves what it has no use for at 0. With z for the logits and a for their target weights:
template <class T>
struct Summary {
  using V = Real<T>;

  V max = 0;
  V maxima = 0;  // how many z equal it
  V others = 0;  // Σ exp(z - max) over the rest
  V flow = 0;    // Σ exp(z - max) u, for any u
  V total = 0;   // Σ a
  V gaps = 0;    // Σ a (max - z)

  template <class U>
  OAR_DEVICE Summary<U> as() const {
    return {max.raw, maxima.raw, others.raw, flow.raw, total.raw, gaps.raw};
  }

  // The sums, as if measured from a maximum that is no lower.
  OAR_DEVICE Array<V, 5> sums_from(V higher) const {
    if (higher == max) return {maxima, others, flow, total, gaps};
    const V scale = exp_nonpositive(max - higher);
    return {V(0), (maxima + others) * scale, weighted(scale, flow), total,
            gaps + weighted(total, higher - max)};
  }

  // log Σ exp(z - max).
  OAR_DEVICE V log_sum() const { return log_one_plus(sum_beyond_one(maxima, others)); }
  // Turns exp(z - max) into the probability. A row with an infinite maximum has none.
  OAR_DEVICE V inverse_sum() const { return nan_if_infinite(max, 1 / (maxima + others)); }
};

// Each member of the team takes every team.size-th part.
template <class T, class Read>
OAR_DEVICE Summary<T> merge(int parts, Read read, Team team, int member, void* scratch) {
  Real<T> max = -kInfinity;
#pragma unroll 1
  for (int part = member; part < parts; part += team.size) max = Max{}(max, read(part).max);
  max = team.reduce(max, Max{}, scratch);
  Array<Real<T>, 5> sums = {0, 0, 0, 0, 0};
#pragma unroll 1
  for (int part = member; part < parts; part += team.size) sums = sums + read(part).sums_from(max);
  sums = team.reduce(sums, Add{}, scratch);
  return {max, sums.at[0], sums.at[1], sums.at[2], sums.at[3], sums.at[4]};
}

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
