// The sums over all tokens or all classes. Each is one block's work.
#include "backends/cuda/head/warps.cuh"

namespace oar::cuda::head {
namespace {

constexpr int kMostThreads = 512;

Grid block_for(int64_t terms) {
  const int threads = terms > 8 * kWarpSize ? kMostThreads : kWarpSize;
  return {1, threads, threads * static_cast<int>(sizeof(double))};
}

template <class Term>
OAR_DEVICE double block_sum(int64_t count, Term term) {
  Compensated total = {};
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) total = total + Compensated{term(i), 0};
  return block_reduce(total.value(), Add{}, shared_memory());
}

OAR_DEVICE double class_weight(const Scratch& scratch, int64_t index) {
  return load_float<double>(scratch.class_weights.data, scratch.class_weights.dtype, index);
}

OAR_DEVICE double find_divisor(const Problem& problem, const Scratch& scratch, bool weighs) {
  if (problem.reduction != OAR_REDUCTION_MEAN) return 1;
  if (problem.divisor) return load<double>(problem.divisor, 0);
  if (problem.fixed_divisor != 0) return problem.fixed_divisor;
  return block_sum(problem.tokens.count, [&](int64_t token) -> double {
    const Position position = problem.tokens.locate(token);
    if (!keeps(problem, position)) return 0;
    if (!weighs) return 1;
    const int64_t label = integer_at(problem.labels, position);
    return is_class(problem, label) ? class_weight(scratch, label) : 1;
  });
}

__global__ void __launch_bounds__(kMostThreads)
    start(const __grid_constant__ Problem problem, const __grid_constant__ Scratch scratch) {
  const bool weighs = scratch.class_weights.columns != 0;
  const double divisor = find_divisor(problem, scratch, weighs);
  const double z_divisor =
      weighs && problem.z_loss != 0 ? find_divisor(problem, scratch, false) : divisor;
  double smoothed = problem.smoothing;
  if (smoothed != 0 && weighs) {
    smoothed = problem.spread() *
               block_sum(problem.classes, [&](int64_t j) { return class_weight(scratch, j); });
  }
  if (threadIdx.x == 0)
    *scratch.totals = {Denominator::of(divisor), Denominator::of(z_divisor), smoothed, {}, 0};
}

// Only the last chunk has a `loss`.
__global__ void __launch_bounds__(kMostThreads)
    add_chunk(const double* losses, int64_t count, Totals* totals, View loss) {
  const double sum = block_sum(count, [&](int64_t token) { return losses[token]; });
  if (threadIdx.x != 0) return;
  totals->loss = totals->loss + Compensated{sum, 0};
  if (loss) store(loss, 0, totals->loss.value() / totals->denominator.value);
}

}  // namespace

void start_totals(const Call& call, const Problem& problem, const Scratch& scratch) {
  call.launch(start, block_for(greater(problem.tokens.count, scratch.class_weights.columns)),
              problem, scratch);
}

void add_losses(const Call& call, const Problem& problem, const Scratch& scratch,
                const Chunk& chunk) {
  const bool is_last = chunk.first + chunk.count == problem.tokens.count;
  call.launch(add_chunk, block_for(chunk.count), scratch.losses, chunk.count, scratch.totals,
              is_last ? problem.loss : View{});
}

}  // namespace oar::cuda::head
