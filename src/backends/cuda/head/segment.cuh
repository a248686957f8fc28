// One warp's segment of one token's logits. A lane has a few runs of four classes, so that the
// warp's every access is one block of memory.
#pragma once

#include "backends/cuda/head/warps.cuh"

namespace oar::cuda::head {

inline constexpr int kRun = 4;
inline constexpr int kRunStep = kRun * kWarpSize;

template <class S>
struct alignas(kRun * sizeof(S)) Run {
  S value[kRun];
};

template <class T>
using Lane = Real<T>[kLaneClasses];

// Calls use(a T, whether the call is plain: in float32, with labels alone and no cap). The other
// calls' code takes so many registers that too few warps would be left to keep the memory busy.
template <class Use>
void with_sweep_type(const Problem& problem, Use use) {
  if (problem.compute == DType::kF64) return use(double{}, std::false_type{});
  const bool plain = problem.labels && problem.smoothing == 0 && problem.softcap == 0;
  plain ? use(float{}, std::true_type{}) : use(float{}, std::false_type{});
}

class Place {
 public:
  // A chunk's memory bounds its segments to far fewer than 2^32.
  OAR_DEVICE Place(const Problem& problem, const Scratch& scratch)
      : number(static_cast<unsigned>(warp_number())),
        token(number / static_cast<unsigned>(scratch.segments)),
        start(static_cast<int>(number - token * scratch.segments) * kSegmentClasses),
        classes_(static_cast<int>(problem.classes)) {}

  unsigned number;  // among the chunk's segments
  unsigned token;   // in the chunk
  int start;        // the segment's first class

  OAR_DEVICE int class_of(int i) const {
    return start + lane_number() * kRun + i / kRun * kRunStep + i % kRun;
  }
  OAR_DEVICE bool holds(int64_t index) const {
    return index >= start && index < start + kSegmentClasses;
  }

  // Rows are padded to whole runs. What lies beyond the classes is left to `blank`.
  template <class T>
  OAR_DEVICE void load(const T* row, Lane<T>& values) const {
#pragma unroll
    for (int i = 0; i < kLaneClasses; i += kRun) {
      Run<T> run = {};
      if (class_of(i) < classes_) run = *reinterpret_cast<const Run<T>*>(row + class_of(i));
#pragma unroll
      for (int k = 0; k < kRun; ++k) values[i + k] = run.value[k];
    }
  }

  template <class T>
  OAR_DEVICE void blank(Lane<T>& values, Real<T> filler) const {
    if (start + kSegmentClasses <= classes_) return;
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) values[i] = class_of(i) < classes_ ? values[i] : filler;
  }

  // `segment` is the address of the segment's first class.
  template <class S, class T>
  OAR_DEVICE void store(S* segment, const Lane<T>& values) const {
#pragma unroll
    for (int i = 0; i < kLaneClasses; i += kRun) {
      Run<S> run;
#pragma unroll
      for (int k = 0; k < kRun; ++k) run.value[k] = narrow<S>(values[i + k].raw);
      if (class_of(i) < classes_) *reinterpret_cast<Run<S>*>(segment + (class_of(i) - start)) = run;
    }
  }

  // Before the transform. Beyond the classes they are masked.
  template <class T>
  OAR_DEVICE void load_logits(const Matrix& products, const Matrix& bias, Lane<T>& x) const {
    load(products.row<T>(token), x);
    if (bias.columns != 0) {
      Lane<T> terms;
      load(bias.row<T>(0), terms);
#pragma unroll
      for (int i = 0; i < kLaneClasses; ++i) x[i] = x[i] + terms[i];
    }
    blank<T>(x, -kInfinity);
  }

  // For each of a token's listed classes that lies in the segment, in the list's order, every lane
  // calls visit(that class, value(its place in the list)). The lanes share the reading.
  template <class Value, class Visit>
  OAR_DEVICE void for_each_listed(const View& list, int64_t count, const Position& position,
                                  Value value, Visit visit) const {
    for (int64_t round = 0; round < count; round += kWarpSize) {
      const int64_t k = round + lane_number();
      const int64_t index = k < count ? class_at(list, position, k) : -1;
      const auto own = holds(index) ? value(k) : 0;
      for (unsigned hits = __ballot_sync(0xffffffff, holds(index)); hits != 0; hits &= hits - 1) {
        const int lane = __popc(~hits & (hits - 1));
        const int hit = __shfl_sync(0xffffffff, static_cast<int>(index), lane);
        visit(hit, __shfl_sync(0xffffffff, own, lane));
      }
    }
  }

  template <class T>
  OAR_DEVICE void add_at(int index, Real<T> term, Lane<T>& values) const {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) {
      values[i] = values[i] + (class_of(i) == index ? term : Real<T>(0));
    }
  }

  template <class T>
  OAR_DEVICE void load_class_weights(const Scratch& scratch, Lane<T>& weights) const {
#pragma unroll
    for (Real<T>& weight : weights) weight = 1;
    if (scratch.class_weights.columns != 0) load(scratch.class_weights.row<T>(0), weights);
    blank<T>(weights, 0);
  }

 private:
  int classes_;
};

}  // namespace oar::cuda::head
