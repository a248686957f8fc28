// Turns a chunk's logits into their gradient. records.h gives the formula.
#include "backends/cuda/head/segment.cuh"

namespace oar::cuda::head {
namespace {

// Adds the top k's probabilities to their classes, in the order of k, as they may repeat.
template <class T>
OAR_DEVICE void add_top_k(const Problem& problem, const Place& place, const Position& position,
                          const Token<T>& token, Lane<T>& target_weights) {
  const View& indices = problem.top_indices;
  const View& logprobs = problem.top_logprobs;
  const int64_t first_index = indices.offset(position);
  for (int64_t round = 0; round < problem.top_k; round += kWarpSize) {
    const int64_t k = round + lane_number();
    const int64_t index = k < problem.top_k ? load_integer(indices.data, indices.dtype,
                                                           first_index + k * indices.axis_stride)
                                            : -1;
    T target_weight = 0;
    if (place.holds(index)) {
      const int64_t offset = logprobs.offset(position) + k * logprobs.axis_stride;
      const double gap = (token.top_max - load_float<double>(logprobs, offset)) * problem.scale;
      target_weight = static_cast<T>(std::exp(-gap) / token.top_total);
    }
    for (unsigned hits = __ballot_sync(0xffffffff, place.holds(index)); hits != 0;
         hits &= hits - 1) {
      const int lane = __popc(~hits & (hits - 1));
      const int hit = __shfl_sync(0xffffffff, static_cast<int>(index), lane);
      const Real<T> value = __shfl_sync(0xffffffff, target_weight, lane);
#pragma unroll
      for (int i = 0; i < kLaneClasses; ++i) {
        target_weights[i] = target_weights[i] + (place.class_of(i) == hit ? value : Real<T>(0));
      }
    }
  }
}

template <class T>
OAR_DEVICE void find_target_weights(const Problem& problem, const Scratch& scratch, Real<T> scale,
                                    const Place& place, int64_t first_token, const Token<T>& token,
                                    Lane<T>& target_weights) {
  if (problem.teacher_input) {
    place.load_teacher(scratch, scale, target_weights);
#pragma unroll
    for (Real<T>& z : target_weights)
      z = exp_of_gap((z - token.teacher_max) - token.teacher_log_sum);
  } else if (problem.top_indices) {
#pragma unroll
    for (Real<T>& target_weight : target_weights) target_weight = 0;
    add_top_k<T>(problem, place, problem.tokens.locate(first_token + place.token), token,
                 target_weights);
  } else {
    place.load_class_weights<T>(scratch, target_weights);
  }
}

template <class T, bool kPlain>
OAR_DEVICE void find_gradient(const Problem& problem, const Scratch& scratch,
                              const Transform<T>& transform, const Place& place,
                              int64_t first_token, Lane<T>& g) {
  using V = Real<T>;
  const Token<T> token = static_cast<const Token<T>*>(scratch.token_records)[place.token];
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
    find_target_weights<T>(problem, scratch, transform.scale, place, first_token, token,
                           target_weights);
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) g[i] = g[i] - target_weights[i] * token.of_target;
  }
  if (place.holds(token.label)) {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) {
      g[i] = place.class_of(i) == token.label ? V(token.at_label) : g[i];
    }
  }
  if (!kPlain && transform.caps()) {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) g[i] = weighted(cap_slope(x[i], transform.gain), g[i]);
  }
}

// The maximum of integers repeats, whatever the order.
OAR_DEVICE void raise_peak(const Lane<float>& g, unsigned* peak) {
  Real<float> largest = 0;
#pragma unroll
  for (const Real<float> value : g) {
    largest = Max{}(largest, zero_if(abs(value) == kInfinity, abs(value)));
  }
  const unsigned bits = bits_of(warp_reduce(largest, Max{}));
  if (lane_number() == 0 && bits > *static_cast<volatile unsigned*>(peak)) atomicMax(peak, bits);
}

// Most gradients are far below float16's range. A power of two brings the largest to its top.
OAR_DEVICE void scale_for_half(Lane<float>& g, Totals& totals, const Place& place) {
  constexpr unsigned kBias = 127;
  constexpr unsigned kTop = 14;
  const unsigned exponent = lesser(2 * kBias + kTop - (totals.peak >> 23), 2 * kBias - 1);
  const Real<float> scale = bit_cast<float>(exponent << 23);
#pragma unroll
  for (Real<float>& value : g) value = value * scale;
  if (place.number != 0 || lane_number() != 0) return;
  totals.factors.alpha = bit_cast<float>((2 * kBias - exponent) << 23);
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
  const Matrix& out = chunk.gradient;
  if constexpr (std::is_same_v<T, float>) {
    if (only_peak) return raise_peak(g, &scratch.totals->peak);
    if (out.dtype == DType::kBF16) return place.store(out.row<__nv_bfloat16>(place.token), g);
    if (out.dtype == DType::kF16) {
      scale_for_half(g, *scratch.totals, place);
      return place.store(out.row<__half>(place.token), g);
    }
  }
  place.store(out.row<T>(place.token), g);
}

}  // namespace

void differentiate(const Call& call, const Problem& problem, const Scratch& scratch,
                   const Chunk& chunk) {
  with_sweep_type(problem, [&]<class T, bool kPlain>(T, std::bool_constant<kPlain>) {
    const auto sweep = [&](bool only_peak) {
      call.launch(differentiate_segments<T, kPlain>, grid_of(chunk.count * scratch.segments),
                  problem, scratch, Transform<T>(problem), chunk, only_peak);
    };
    if (chunk.gradient.dtype == DType::kF16) sweep(true);
    sweep(false);
  });
}

}  // namespace oar::cuda::head
