// Reads a chunk's logits once, and leaves a few sums for each segment.
#include "backends/cuda/head/segment.cuh"

namespace oar::cuda::head {
namespace {

template <class T>
OAR_DEVICE T warp_sum(Real<T> value) {
  return warp_reduce(value.raw, Add{});
}

// A NaN shows in `others`. With the gaps, `e` also gets exp(z - max), or 0 for a masked class.
template <class T>
OAR_DEVICE Summary<T> summarise(const Lane<T>& z, bool with_gaps, Lane<T>& e) {
  using V = Real<T>;
  V max = -kInfinity;
#pragma unroll
  for (const V logit : z) max = Max{}(max, logit);
  max = warp_reduce(max, Max{});
  V maxima = 0;
  V others = 0;
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) {
    e[i] = zero_if(z[i] == max, exp_of_gap(z[i] - max));
    maxima = maxima + one_if(z[i] == max);
    others = others + e[i];
  }
  Summary<T> summary = {max.raw, warp_sum(maxima), warp_sum(others), 0};
  if (!with_gaps) return summary;
  V gaps = 0;
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) {
    gaps = gaps + zero_if(e[i] == 0, e[i] * (max - z[i]));
    e[i] = select(z[i] == max, one_if(max > -kInfinity), e[i]);
  }
  summary.gaps = warp_sum(gaps);
  return summary;
}

template <class T>
OAR_DEVICE int first_maximum(const Place& place, const Lane<T>& z, T max) {
  int first = INT32_MAX;
#pragma unroll
  for (int i = kLaneClasses - 1; i >= 0; --i) first = z[i].raw == max ? place.class_of(i) : first;
  return warp_reduce(first, Least{});
}

template <class T>
OAR_DEVICE void add_dense_target(const Lane<T>& z, const Lane<T>& target_weights,
                                 Segment<T>& segment) {
  using V = Real<T>;
  V sum = 0;
  V gaps = 0;
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) {
    const V gap = select(z[i] == -kInfinity, V(kInfinity), segment.student.max - z[i]);
    sum = sum + target_weights[i];
    gaps = gaps + zero_if(target_weights[i] == 0, target_weights[i] * gap);
  }
  segment.target_weights = warp_sum(sum);
  segment.weighted_gaps = warp_sum(gaps);
}

// `spread` is smoothing's. Dividing for it here would cost every warp a float64 division.
template <class T, bool kPlain>
__global__ void __launch_bounds__(kThreads)
    measure_segments(const __grid_constant__ Problem problem,
                     const __grid_constant__ Scratch scratch, Transform<T> transform,
                     Real<T> spread, int64_t tokens) {
  const Place place(problem, scratch);
  if (place.token >= tokens) return;
  Lane<T> z;
  Lane<T> target_weights;
  place.load_logits<T>(scratch.student.logits, scratch.bias, z);
  transform.template apply<!kPlain>(z);
  Segment<T> segment = {};
  segment.student = summarise<T>(z, problem.needs_entropy(), target_weights);
  if (problem.argmax) segment.argmax = first_maximum<T>(place, z, segment.student.max);
  if (!kPlain && problem.teacher_input) {
    Lane<T> teacher;
    place.load_teacher(scratch, transform.scale, teacher);
    segment.teacher = summarise<T>(teacher, true, target_weights);
  } else if (!kPlain && spread.raw != 0) {
    place.load_class_weights<T>(scratch, target_weights);
#pragma unroll
    for (Real<T>& target_weight : target_weights) target_weight = target_weight * spread;
  }
  if (!kPlain && (problem.teacher_input || spread.raw != 0))
    add_dense_target<T>(z, target_weights, segment);
  if (lane_number() == 0) static_cast<Segment<T>*>(scratch.segment_records)[place.number] = segment;
}

}  // namespace

void measure(const Call& call, const Problem& problem, const Scratch& scratch, const Chunk& chunk) {
  with_sweep_type(problem, [&]<class T, bool kPlain>(T, std::bool_constant<kPlain>) {
    call.launch(measure_segments<T, kPlain>, grid_of(chunk.count * scratch.segments), problem,
                scratch, Transform<T>(problem), Real<T>(problem.spread()), chunk.count);
  });
}

}  // namespace oar::cuda::head
