// The statistics of one segment.
#pragma once

#include "backends/cuda/head/segment.cuh"

namespace oar::cuda::head {

template <class T>
OAR_DEVICE T warp_sum(Real<T> value) {
  return warp_reduce(value.raw, Add{});
}

// A NaN shows in `others`.
template <class T>
OAR_DEVICE Stats<T> measure_lanes(const Lane<T>& z, bool with_entropy) {
  using V = Real<T>;
  Lane<T> e;
  V max = -kInfinity;
#pragma unroll
  for (const V logit : z) max = Max{}(max, logit);
  max = warp_reduce(max, Max{});
  Stats<T> own = {.max = max};
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) {
    const auto one = Stats<T>::of_logit(z[i], max, exp_of_gap(z[i] - max));
    own = own + one;
    e[i] = one.others;
  }
  Stats<T> stats = {max, warp_sum(own.maxima), warp_sum(own.others)};
  if (!with_entropy) return stats;
  V exp_gap = 0;
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) {
    exp_gap = exp_gap + weighted_gap(e[i], max - z[i]);
  }
  stats.exp_gap = warp_sum(exp_gap);
  return stats;
}

template <class T>
OAR_DEVICE int first_maximum(const Place& place, const Lane<T>& z, T max) {
  int first = INT32_MAX;
#pragma unroll
  for (int i = kLaneClasses - 1; i >= 0; --i) first = z[i].raw == max ? place.class_of(i) : first;
  return warp_reduce(first, Least{});
}

}  // namespace oar::cuda::head
