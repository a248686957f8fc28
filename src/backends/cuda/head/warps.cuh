// What the head's kernels share. In most of them a warp works alone, with no barrier.
#pragma once

#include "backends/cuda/head/steps.h"
#include "backends/cuda/rows/stats.cuh"

namespace oar::cuda::head {

inline constexpr int kThreads = 128;

// The student's argmax counts from the segment's first class, so that it is exact in float32. Its
// target is one that weights every class: label smoothing, or a teacher.
template <class T>
struct alignas(16) Segment {
  Stats<T> student;
  Stats<T> teacher;  // written only if there is one
};

inline Grid grid_of(int64_t warps) {
  const int64_t threads = warps * kWarpSize;
  return {ceil_div(threads, kThreads), static_cast<int>(lesser<int64_t>(threads, kThreads))};
}

OAR_DEVICE int64_t warp_number() {
  return int64_t{blockIdx.x} * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
}

OAR_DEVICE int lane_number() { return static_cast<int>(threadIdx.x % kWarpSize); }

OAR_DEVICE int64_t integer_at(const View& view, const Position& token) {
  return load_integer(view.data, view.dtype, view.offset(token));
}

OAR_DEVICE bool keeps(const Problem& problem, const Position& token) {
  if (problem.labels) return integer_at(problem.labels, token) != problem.ignore_index;
  return !problem.mask || integer_at(problem.mask, token) != 0;
}

OAR_DEVICE bool is_class(const Problem& problem, int64_t index) {
  return index >= 0 && index < problem.classes;
}

// The scale and the soft cap, in the compute type.
template <class T>
struct Transform {
  explicit Transform(const Problem& problem)
      : scale(problem.scale),
        cap(problem.softcap),
        gain(problem.softcap != 0 ? problem.scale / problem.softcap : 0) {}

  OAR_DEVICE bool caps() const { return cap.raw != 0; }

  template <bool kMayCap = true, int kCount>
  OAR_DEVICE void apply(Real<T> (&x)[kCount]) const {
    if (kMayCap && caps()) {
#pragma unroll
      for (Real<T>& value : x) value = capped_logit(value, gain, cap);
    } else if (scale.raw != 1) {
#pragma unroll
      for (Real<T>& value : x) value = scaled_logit(value, scale);
    }
  }

  Real<T> scale;
  Real<T> cap;
  Real<T> gain;
};

}  // namespace oar::cuda::head
