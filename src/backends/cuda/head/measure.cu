// Reads a chunk's logits once, and leaves the statistics of each segment.
#include "backends/cuda/head/segment.cuh"

namespace oar::cuda::head {
namespace {

template <class T>
OAR_DEVICE T warp_sum(Real<T> value) {
  return warp_reduce(value.raw, Add{});
}

// A NaN shows in `others`. With the entropy's sum, `e` also gets exp(z - max), or 0 for a masked
// class.
template <class T>
OAR_DEVICE Stats<T> measure_lanes(const Lane<T>& z, bool with_entropy, Lane<T>& e) {
  using V = Real<T>;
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
    e[i] = select(z[i] == max, one_if(max > -kInfinity), e[i]);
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

template <class T>
OAR_DEVICE void add_dense_target(const Lane<T>& z, const Lane<T>& target_weights, Stats<T>& stats) {
  Stats<T> own = {.max = stats.max};
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) own.add_target(target_weights[i], z[i]);
  stats.target_weight = warp_sum(own.target_weight);
  stats.target_gap = warp_sum(own.target_gap);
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
  Segment<T>& segment = static_cast<Segment<T>*>(scratch.segment_records)[place.number];
  Stats<T> student = measure_lanes<T>(z, problem.needs_entropy(), target_weights);
  if (problem.argmax) student.argmax = first_maximum<T>(place, z, student.max.raw) - place.start;
  if (!kPlain && problem.teacher_input) {
    Lane<T> teacher;
    place.load_teacher(scratch, transform.scale, teacher);
    const Stats<T> stats = measure_lanes<T>(teacher, true, target_weights);
    if (lane_number() == 0) segment.teacher = stats;
  } else if (!kPlain && spread.raw != 0) {
    place.load_class_weights<T>(scratch, target_weights);
#pragma unroll
    for (Real<T>& target_weight : target_weights) target_weight = target_weight * spread;
  }
  if (!kPlain && (problem.teacher_input || spread.raw != 0))
    add_dense_target<T>(z, target_weights, student);
  if (lane_number() == 0) segment.student = student;
}

}  // namespace

int64_t segment_bytes(DType compute) {
  return compute == DType::kF64 ? sizeof(Segment<double>) : sizeof(Segment<float>);
}

void measure(const Call& call, const Problem& problem, const Scratch& scratch, const Chunk& chunk) {
  with_sweep_type(problem, [&]<class T, bool kPlain>(T, std::bool_constant<kPlain>) {
    call.launch(measure_segments<T, kPlain>, grid_of(chunk.count * scratch.segments), problem,
                scratch, Transform<T>(problem), Real<T>(problem.spread()), chunk.count);
  });
}

}  // namespace oar::cuda::head
