// What the head's kernels share. In most of them a warp works alone, with no barrier.
#pragma once

#include "backends/cuda/head/steps.h"
#include "backends/cuda/rows/stats.cuh"

namespace oar::cuda::head {

inline constexpr int kThreads = 128;

// A segment's argmax counts from its first class, so that it is exact in float32. Its target is
// label smoothing's.
template <class T>
struct alignas(16) Segment {
  Stats<T> student;
};

template <class T>
OAR_DEVICE Segment<T>* segment_records(const Scratch& scratch) {
  return records_at<Segment<T>, T, kSegmentNumbers>(scratch.segment_records);
}

template <class T, class Record = Token<T>>
OAR_DEVICE Record* token_records(const Scratch& scratch) {
  return records_at<Record, T, kTokenNumbers>(scratch.token_records);
}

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

// The offset of the k-th of a token's elements.
OAR_DEVICE int64_t entry_of(const View& view, const Position& token, int64_t k) {
  return view.offset(token) + k * view.axis_stride;
}

OAR_DEVICE int64_t class_at(const View& list, const Position& token, int64_t k) {
  return load_integer(list.data, list.dtype, entry_of(list, token, k));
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
  Transform(double logit_scale, double softcap)
      : scale(logit_scale), cap(softcap), gain(softcap != 0 ? logit_scale / softcap : 0) {}
  explicit Transform(const Problem& problem) : Transform(problem.scale, problem.softcap) {}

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
