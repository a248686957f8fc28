// Turns a chunk's logits into their gradient. records.h gives the formula.
#include "backends/cuda/head/gradient.cuh"

namespace oar::cuda::head {
namespace {

// A top k's classes may repeat, so their probabilities are added in the order of k.
template <class T>
OAR_DEVICE void find_target_weights(const Problem& problem, const Scratch& scratch,
                                    const Place& place, int64_t first_token, const Token<T>& token,
                                    Lane<T>& target_weights) {
  if (!problem.top_indices) return place.load_class_weights<T>(scratch, target_weights);
#pragma unroll
  for (Real<T>& target_weight : target_weights) target_weight = 0;
  const Position position = problem.tokens.locate(first_token + place.token);
  const View& logprobs = problem.top_logprobs;
  place.for_each_listed(
      problem.top_indices, problem.top_k, position,
      [&](int64_t k) {
        const double gap =
            token.top_max - load_float<double>(logprobs, entry_of(logprobs, position, k));
        return static_cast<T>(std::exp(-gap * problem.teacher_scale) / token.top_total);
      },
      [&](int index, T q) { place.add_at<T>(index, q, target_weights); });
}

template <class T, bool kPlain>
OAR_DEVICE void find_gradient(const Problem& problem, const Scratch& scratch,
                              const Transform<T>& transform, const Place& place,
                              int64_t first_token, Lane<T>& g) {
  using V = Real<T>;
  const Token<T> token = token_records<T>(scratch)[place.token];
  Lane<T> x;
  place.load_logits<T>(scratch.student.logits, scratch.bias, x);
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) g[i] = token.kept ? x[i] : V(0);
  if (!token.kept) return;
  transform.template apply<!kPlain>(g);
  if (problem.entropy_upstream) {
#pragma unroll
    for (V& z : g) {
      const V log_p = (z - token.max) - token.log_sum;
      const V p = exp_of_gap(log_p);
      z = add_log_term(p * token.of_p, V(token.of_log_p), p, log_p);
    }
  } else {
#pragma unroll
    for (V& z : g) z = exp_of_gap((z - token.max) - token.log_sum) * token.of_p;
  }
  if (!kPlain && (!problem.labels || problem.smoothing != 0)) {
    Lane<T> target_weights;
    find_target_weights<T>(problem, scratch, place, first_token, token, target_weights);
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) g[i] = g[i] - target_weights[i] * token.of_target;
  }
  if (place.holds(token.label)) {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) {
      g[i] = place.class_of(i) == token.label ? V(token.at_label) : g[i];
    }
  }
  if (!kPlain) chain_cap<T>(transform, x, g);
}

// Left to itself (0), ptxas spills a register of the double kernel to fit one more block.
template <class T, bool kPlain>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 1 : 0)
    differentiate_segments(const __grid_constant__ Problem problem,
                           const __grid_constant__ Scratch scratch, Transform<T> transform,
                           const __grid_constant__ Chunk chunk, bool only_peak) {
  const Place place(problem, scratch);
  if (place.token >= chunk.count) return;
  Lane<T> g;
  find_gradient<T, kPlain>(problem, scratch, transform, place, chunk.first, g);
  write_gradient<T>(scratch, chunk, place, only_peak, g);
}

}  // namespace

void differentiate(const Call& call, const Problem& problem, const Scratch& scratch,
                   const Chunk& chunk) {
  with_sweep_type(problem, [&]<class T, bool kPlain>(T, std::bool_constant<kPlain>) {
    in_gradient_sweeps(chunk, [&](bool only_peak) {
      call.launch(differentiate_segments<T, kPlain>, grid_of(chunk.count * scratch.segments),
                  problem, scratch, Transform<T>(problem), chunk, only_peak);
    });
  });
}

}  // namespace oar::cuda::head
