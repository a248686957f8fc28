// linear_kl_div with a teacher's logit for every class. formulas/rows/divergence.inc has the maths.
//
// With beta = 0, one sweep finds each segment's own divergence, and the chain rule joins them. Any
// other beta takes a second sweep, once the tokens' normalisers are known.
#include "backends/cuda/head/gradient.cuh"
#include "backends/cuda/head/measure.cuh"
#include "backends/cuda/head/token.cuh"

namespace oar::cuda::head {
namespace {

#include "formulas/rows/divergence.inc"

template <class T>
struct alignas(16) PairSegment {
  Stats<T> student;
  Stats<T> teacher;
  DivergenceSums<Real<T>> sums;
};

// The factors have the logit scale in them. The last two are the entropy's, as in Token.
template <class T>
struct alignas(16) PairToken {
  Comparison<Real<T>> comparison;
  DivergenceSlope<Real<T>> slope;
  Real<T> of_p;
  Real<T> of_log_p;
  bool kept;
};

// What every kernel here is given, beside the problem and the scratch.
template <class T>
struct Models {
  Transform<T> student;
  Transform<T> teacher;
  JensenShannon<Real<T>> mixture;
};

template <class T>
OAR_DEVICE PairSegment<T>* pair_segments(const Scratch& scratch) {
  return records_at<PairSegment<T>, T, kLargeSegmentNumbers>(scratch.segment_records);
}

template <class T>
OAR_DEVICE void load_pair(const Scratch& scratch, const Models<T>& models, const Place& place,
                          Lane<T>& z, Lane<T>& teacher_z) {
  place.load_logits<T>(scratch.student.logits, scratch.bias, z);
  place.load_logits<T>(scratch.teacher.logits, scratch.teacher_bias, teacher_z);
  models.student.apply(z);
  models.teacher.apply(teacher_z);
}

// Calls visit(i, log p, the MixtureTerm) for each of the lane's classes.
template <class T, class Visit>
OAR_DEVICE void for_each_mixture(double beta, const Models<T>& models,
                                 const Comparison<Real<T>>& comparison, const Lane<T>& z,
                                 const Lane<T>& teacher_z, Visit visit) {
  const auto with = [&](auto formula) {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) {
      const ClassPair<Real<T>> pair = comparison.at(z[i], teacher_z[i]);
      visit(i, pair.log_p, formula(pair));
    }
  };
  beta == 1 ? with(ReverseKl{}) : with(models.mixture);
}

// Writes a top k into logits that start as -inf. Each class belongs to one lane, which adds its
// entries in order.
template <class T>
__global__ void __launch_bounds__(kThreads)
    spread_top_k(const __grid_constant__ Problem problem, const __grid_constant__ Scratch scratch,
                 Faults faults, int64_t first, int64_t count) {
  const int64_t row = warp_number();
  if (row >= count) return;
  const Position position = problem.tokens.locate(first + row);
  if (!keeps(problem, position)) return;
  const auto logprob = [&](int64_t k) {
    return load_float<double>(problem.top_logprobs, entry_of(problem.top_logprobs, position, k));
  };
  double max = -kInfinity;
  for (int64_t k = lane_number(); k < problem.top_k; k += kWarpSize)
    max = std::fmax(max, logprob(k));
  max = warp().max(max);
  T* logits = scratch.teacher.logits.row<T>(row);
  for (int64_t k = 0; k < problem.top_k; ++k) {
    const int64_t index = class_at(problem.top_indices, position, k);
    if (is_class(problem, index)) {
      if (index % kWarpSize != lane_number()) continue;
      const double z = (logprob(k) - max) * problem.teacher_scale;
      logits[index] = static_cast<T>(log_add_exp<double>(logits[index], z));
    } else if (lane_number() == 0) {
      report_class(faults, problem.class_operand, entry_of(problem.top_indices, position, k), index,
                   problem.classes);
      logits[0] = static_cast<T>(kNaN);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    measure_pairs(const __grid_constant__ Problem problem, const __grid_constant__ Scratch scratch,
                  Models<T> models, int64_t tokens) {
  const Place place(problem, scratch);
  if (place.token >= tokens) return;
  Lane<T> z;
  Lane<T> teacher_z;
  load_pair<T>(scratch, models, place, z, teacher_z);
  PairSegment<T> segment = {
      measure_lanes<T>(z, problem.needs_entropy()), measure_lanes<T>(teacher_z, false), {}};
  if (problem.beta == 0) {
    const auto own = Comparison<Real<T>>::of_part(segment.student, segment.teacher);
    Real<T> sum = 0;
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) sum = sum + kl_term(own.at(z[i], teacher_z[i]));
    segment.sums.value = warp_sum(sum);
  }
  if (lane_number() == 0) pair_segments<T>(scratch)[place.number] = segment;
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    compare_pairs(const __grid_constant__ Problem problem, const __grid_constant__ Scratch scratch,
                  Models<T> models, int64_t tokens) {
  using Sums = DivergenceSums<Real<T>>;
  const Place place(problem, scratch);
  if (place.token >= tokens) return;
  const PairToken<T> token = token_records<T, PairToken<T>>(scratch)[place.token];
  if (!token.kept) return;
  Lane<T> z;
  Lane<T> teacher_z;
  load_pair<T>(scratch, models, place, z, teacher_z);
  Sums sums;
  for_each_mixture<T>(problem.beta, models, token.comparison, z, teacher_z,
                      [&](int /*i*/, Real<T> log_p, MixtureTerm<Real<T>> mixture) {
                        sums = sums + Sums::of_class(log_p, mixture);
                      });
  sums = {warp_sum(sums.value), warp_sum(sums.dominant), warp_sum(sums.others)};
  if (lane_number() == 0) pair_segments<T>(scratch)[place.number].sums = sums;
}

template <class T>
OAR_DEVICE DivergenceSums<double> add_segments(double beta, const Scratch& scratch,
                                               const PairSegment<T>* segments,
                                               const Comparison<double>& whole) {
  DivergenceSums<double> own;
  warp().for_each(scratch.segments, [&](int64_t i) {
    const PairSegment<T>& segment = segments[i];
    DivergenceSums<double> part = {segment.sums.value.raw, segment.sums.dominant.raw,
                                   segment.sums.others.raw};
    if (beta == 0) {
      part.value = kl_of_part(part.value, convert<double>(segment.student),
                              convert<double>(segment.teacher), whole);
    }
    own = own + part;
  });
  return warp().sum(own);
}

// Before the second sweep, it leaves only the normalisers.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    score_pairs(const __grid_constant__ Problem problem, const __grid_constant__ Scratch scratch,
                int64_t first, int64_t count, bool only_normalisers) {
  const int64_t row = warp_number();
  if (row >= count) return;
  const Position position = problem.tokens.locate(first + row);
  PairToken<T> token = {{{}, {}, 0}, {}, 0, 0, keeps(problem, position)};
  Results results;
  if (token.kept) {
    const PairSegment<T>* segments = pair_segments<T>(scratch) + row * scratch.segments;
    const auto student = merge_segments(scratch, [&](int64_t i) { return segments[i].student; });
    const auto teacher = merge_segments(scratch, [&](int64_t i) { return segments[i].teacher; });
    const auto whole = Comparison<double>::of_row(student, teacher);
    token.comparison = {{whole.student.max, whole.student.log_sum},
                        {whole.teacher.max, whole.teacher.log_sum},
                        whole.log_sum_gap};
    if (!only_normalisers) {
      const DivergenceSums<double> sums = add_segments(problem.beta, scratch, segments, whole);
      results.take(problem, student);
      results.loss = whole.unless_nan(sums.value);
      const double upstream =
          load_or(problem.upstream, position, 1) * scratch.totals->denominator.factor;
      const auto slope =
          DivergenceSlope<double>::of(upstream, problem.beta, sums, whole.student.log_sum);
      token.slope = {problem.scale * slope.factor, slope.mean, slope.at_dominant};
      Slope<double> of_entropy;
      of_entropy.add_entropy(results.entropy, load_or(problem.entropy_upstream, position, 0));
      token.of_p = problem.scale * of_entropy.of_p();
      token.of_log_p = problem.scale * of_entropy.of_log_p;
    }
  }
  if (lane_number() != 0) return;
  token_records<T, PairToken<T>>(scratch)[row] = token;
  if (!only_normalisers) results.write<T>(problem, scratch, row, position);
}

template <class T>
OAR_DEVICE void find_gradient(const Problem& problem, const Scratch& scratch,
                              const Models<T>& models, const Place& place,
                              const PairToken<T>& token, Lane<T>& g) {
  using V = Real<T>;
  Lane<T> z;
  Lane<T> teacher_z;
  load_pair<T>(scratch, models, place, z, teacher_z);
  if (problem.beta == 0) {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) {
      g[i] = probability_gap(token.comparison.at(z[i], teacher_z[i])) * token.slope.factor;
    }
  } else {
    for_each_mixture<T>(problem.beta, models, token.comparison, z, teacher_z,
                        [&](int i, V log_p, MixtureTerm<V> mixture) {
                          g[i] = token.slope.at(log_p, mixture.log_ratio);
                        });
  }
  if (problem.entropy_upstream) {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) {
      const V log_p = token.comparison.student.log_p(z[i]);
      const V p = exp_of_gap(log_p);
      g[i] = g[i] + add_log_term(p * token.of_p, token.of_log_p, p, log_p);
    }
  }
  if (!models.student.caps()) return;
  place.load_logits<T>(scratch.student.logits, scratch.bias, z);
  chain_cap<T>(models.student, z, g);
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    differentiate_pairs(const __grid_constant__ Problem problem,
                        const __grid_constant__ Scratch scratch, Models<T> models,
                        const __grid_constant__ Chunk chunk, bool only_peak) {
  const Place place(problem, scratch);
  if (place.token >= chunk.count) return;
  const PairToken<T> token = token_records<T, PairToken<T>>(scratch)[place.token];
  Lane<T> g = {};
  if (token.kept) find_gradient<T>(problem, scratch, models, place, token, g);
  write_gradient<T>(scratch, chunk, place, only_peak, g);
}

}  // namespace

void take_divergence(const Call& call, const Problem& problem, const Scratch& scratch,
                     const Chunk& chunk) {
  with_compute_type(problem.compute, [&]<class T>(T) {
    const Grid by_token = grid_of(chunk.count);
    const Grid by_segment = grid_of(chunk.count * scratch.segments);
    Models<T> models = {Transform<T>(problem),
                        {problem.teacher_scale, problem.teacher_softcap},
                        {problem.beta, 1 - problem.beta}};
    if (!problem.teacher_input) {
      models.teacher = {1, 0};
      fill(call, scratch.teacher.logits.row_range(0, chunk.count), -static_cast<float>(kInfinity));
      call.launch(spread_top_k<T>, by_token, problem, scratch, call.faults(), chunk.first,
                  chunk.count);
    }
    call.launch(measure_pairs<T>, by_segment, problem, scratch, models, chunk.count);
    if (problem.beta != 0) {
      call.launch(score_pairs<T>, by_token, problem, scratch, chunk.first, chunk.count, true);
      call.launch(compare_pairs<T>, by_segment, problem, scratch, models, chunk.count);
    }
    call.launch(score_pairs<T>, by_token, problem, scratch, chunk.first, chunk.count, false);
    if (!problem.wants_gradients()) return;
    in_gradient_sweeps(chunk, [&](bool only_peak) {
      call.launch(differentiate_pairs<T>, by_segment, problem, scratch, models, chunk, only_peak);
    });
  });
}

}  // namespace oar::cuda::head
