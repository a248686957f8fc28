// Reads a chunk's logits once, and leaves the statistics of each segment.
#include "backends/cuda/head/measure.cuh"

namespace oar::cuda::head {
namespace {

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
  place.load_logits<T>(scratch.student.logits, scratch.bias, z);
  transform.template apply<!kPlain>(z);
  Stats<T> student = measure_lanes<T>(z, problem.needs_entropy());
  if (problem.argmax) student.argmax = first_maximum<T>(place, z, student.max.raw) - place.start;
  if (!kPlain && spread.raw != 0) {
    Lane<T> target_weights;
    place.load_class_weights<T>(scratch, target_weights);
#pragma unroll
    for (Real<T>& target_weight : target_weights) target_weight = target_weight * spread;
    add_dense_target<T>(z, target_weights, student);
  }
  if (lane_number() == 0) segment_records<T>(scratch)[place.number].student = student;
}

}  // namespace

void measure(const Call& call, const Problem& problem, const Scratch& scratch, const Chunk& chunk) {
  with_sweep_type(problem, [&]<class T, bool kPlain>(T, std::bool_constant<kPlain>) {
    call.launch(measure_segments<T, kPlain>, grid_of(chunk.count * scratch.segments), problem,
                scratch, Transform<T>(problem), Real<T>(problem.spread()), chunk.count);
  });
}

}  // namespace oar::cuda::head
