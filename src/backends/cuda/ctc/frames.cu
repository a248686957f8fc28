// The kernels that take a frame of a sequence in each warp.
#include "backends/cuda/ctc/problem.cuh"

namespace oar::cuda::ctc {
namespace {

constexpr int kWarps = 4;

struct Place {
  int t;
  int n;
  int lane;
};

// Returns false for a warp that is past the last frame.
OAR_DEVICE bool locate(const Problem& problem, Place& place) {
  const int64_t row = int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarpSize;
  place = {static_cast<int>(row / problem.batch), static_cast<int>(row % problem.batch),
           static_cast<int>(threadIdx.x % kWarpSize)};
  return row < int64_t{problem.frames} * problem.batch;
}

template <class T>
OAR_DEVICE Real<T> score_at(const Problem& problem, Place place, int k) {
  return load_float<T>(problem.scores, offset_of(problem.scores, place.t, place.n, k));
}

template <class T>
OAR_DEVICE OtherClasses measure_others(const Problem& problem, Place place) {
  const bool* is_own = problem.is_own + int64_t{place.n} * problem.classes;
  Real<T> max = -kInfinity;
  for (int k = place.lane; k < problem.classes; k += kWarpSize) {
    max = Max{}(max, score_at<T>(problem, place, k));
  }
  max = warp_reduce(max, Max{});
  // Four terms are added in their own type first, since many devices are slow in float64.
  constexpr int kGroup = 4 * kWarpSize;
  double sum = 0;
  for (int first = place.lane; first < problem.classes; first += kGroup) {
    Real<T> group = 0;
    for (int k = first; k < lesser(first + kGroup, problem.classes); k += kWarpSize) {
      if (!is_own[k]) group = group + exp_nonpositive(score_at<T>(problem, place, k) - max);
    }
    sum += group.raw;
  }
  return {max.raw, warp_reduce(sum, Add{})};
}

// Asking for only one block on a multiprocessor keeps ptxas from spilling registers for sm_80.
template <class T>
__global__ void __launch_bounds__(kWarps* kWarpSize, 1)
    measure_frame(const __grid_constant__ Problem problem) {
  Place place;
  if (!locate(problem, place)) return;
  const Sequence& sequence = problem.sequences[place.n];
  if (sequence.state != State::kReady || place.t >= sequence.frames) return;
  const Column* columns = problem.column_table + sequence.first_column;

  Real<T> highest = -kInfinity;
  for (int j = place.lane; j <= sequence.labels; j += kWarpSize) {
    highest = Max{}(highest, score_at<T>(problem, place, columns[j].id));
  }
  Frame frame = {};
  frame.offset = finite_origin(Real<double>(warp_reduce(highest, Max{}).raw)).raw;
  double emissions = 0;
  for (int j = place.lane; j <= sequence.labels; j += kWarpSize) {
    if (!columns[j].is_first_of_class) continue;
    emissions += plain(emission(problem, place.t, place.n, columns[j].id, frame.offset));
  }
  emissions = warp_reduce(emissions, Add{});

  if (problem.has_logits) {
    const OtherClasses others = measure_others<T>(problem, place);
    frame.stats = FrameStats::of_logits(frame.offset, emissions, others);
    frame.max = others.max;
    frame.to_softmax = 1 / (others.sum + std::exp(frame.offset - others.max) * emissions);
  } else {
    frame.stats = FrameStats::of_log_probs(frame.offset, emissions);
  }
  if (place.lane == 0) problem.frame(place.t, place.n) = frame;
}

// Writes all of the gradient that the lattice's kernel has not.
template <class T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    write_frame(const __grid_constant__ Problem problem) {
  Place place;
  if (!locate(problem, place)) return;
  const Sequence& sequence = problem.sequences[place.n];
  const auto write = [&](int k, T value) {
    store(problem.gradient, offset_of(problem.gradient, place.t, place.n, k), value);
  };
  if (place.t >= sequence.frames || !sequence.outcome.has_gradient) {
    const auto filler = static_cast<T>(place.t < sequence.frames ? sequence.outcome.filler : 0);
    for (int k = place.lane; k < problem.classes; k += kWarpSize) write(k, filler);
    return;
  }
  const bool* is_own = problem.is_own + int64_t{place.n} * problem.classes;
  const Frame& frame = problem.frame(place.t, place.n);
  const Real<T> max = frame.max;
  const Real<T> factor = sequence.upstream * frame.to_softmax;
  for (int k = place.lane; k < problem.classes; k += kWarpSize) {
    if (is_own[k]) continue;
    write(k, problem.has_logits
                 ? (exp_nonpositive(score_at<T>(problem, place, k) - max) * factor).raw
                 : 0);
  }
}

Grid grid_for(const Problem& problem) {
  return {ceil_div(int64_t{problem.frames} * problem.batch, kWarps), kWarps * kWarpSize};
}

}  // namespace

void measure_frames(Call& call, const Problem& problem) {
  with_compute_type(call.dtype(), [&](auto type) {
    call.launch(measure_frame<decltype(type)>, grid_for(problem), problem);
  });
}

void write_other_classes(Call& call, const Problem& problem) {
  with_compute_type(call.dtype(), [&](auto type) {
    call.launch(write_frame<decltype(type)>, grid_for(problem), problem);
  });
}

}  // namespace oar::cuda::ctc
