// token_statistics, where it is asked for more than token_scores gives.
//
// A support is applied as a mask to each segment's logits, so a class that it lists twice counts
// once, and nothing needs sorting.
#include "backends/cuda/head/gradient.cuh"
#include "backends/cuda/head/measure.cuh"
#include "backends/cuda/head/token.cuh"

namespace oar::cuda::head {
namespace {

#include "formulas/rows/further_stats.inc"

constexpr int64_t kPadding = -1;

template <class T>
struct alignas(16) StatisticsSegment {
  Stats<T> all;
  Stats<T> supported;  // the same, without a support
  FurtherStats<Real<T>> further;
};

// The factors have the logit scale in them. The log-probabilities add u - total q to the gradient
// of a class in the support, where q is its probability there, and u the sum of its own upstreams.
template <class T>
struct alignas(16) StatisticsToken {
  Normaliser<Real<T>> all;
  Normaliser<Real<T>> supported;
  FurtherSlope<Real<T>> further;
  Real<T> of_p;
  Real<T> of_log_p;
  Real<T> total;
  Real<T> at_best;  // in place of that formula, which could cancel there
  int32_t best = -1;
  bool kept = false;
};

template <class T>
OAR_DEVICE StatisticsSegment<T>* statistics_segments(const Scratch& scratch) {
  return records_at<StatisticsSegment<T>, T, kLargeSegmentNumbers>(scratch.segment_records);
}

// Returns a bit for each of the lane's classes.
OAR_DEVICE unsigned find_support(const Problem& problem, const Place& place,
                                 const Position& position) {
  if (!problem.support) return ~0U;
  unsigned members = 0;
  const auto add = [&](int64_t index, int /*value*/) {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) members |= (place.class_of(i) == index ? 1U : 0U) << i;
  };
  add(integer_at(problem.labels, position), 0);
  place.for_each_listed(
      problem.support, problem.support_count, position, [](int64_t) { return 0; }, add);
  return members;
}

OAR_DEVICE bool has_bit(unsigned bits, int i) { return (bits >> i & 1) != 0; }

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    measure_statistics(const __grid_constant__ Problem problem,
                       const __grid_constant__ Scratch scratch, Transform<T> transform,
                       Real<T> mean_weight, int64_t first, int64_t count) {
  using V = Real<T>;
  const Place place(problem, scratch);
  if (place.token >= count) return;
  Lane<T> z;
  place.load_logits<T>(scratch.student.logits, scratch.bias, z);
  transform.apply(z);
  Stats<T> all = measure_lanes<T>(z, problem.needs_entropy());
  all.argmax = first_maximum<T>(place, z, all.max.raw) - place.start;
  StatisticsSegment<T> segment = {all, all, {}};
  if (problem.mean_logit) {
    V sum = 0;
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) {
      sum = sum + (place.class_of(i) < problem.classes ? z[i] * mean_weight : V(0));
    }
    segment.further.mean = warp_sum(sum);
  }
  if (problem.needs_squares()) {
    V sum = 0;
#pragma unroll
    for (const V logit : z) sum = sum + FurtherStats<V>::square_of(logit, all.max);
    segment.further.squares = warp_sum(sum);
  }
  if (problem.support) {
    const unsigned members =
        find_support(problem, place, problem.tokens.locate(first + place.token));
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) z[i] = has_bit(members, i) ? z[i] : V(-kInfinity);
    segment.supported = measure_lanes<T>(z, false);
    segment.supported.argmax = first_maximum<T>(place, z, segment.supported.max.raw) - place.start;
  }
  if (lane_number() == 0) statistics_segments<T>(scratch)[place.number] = segment;
}

template <class T>
class StatisticsScorer : TokenScorer {
 public:
  OAR_DEVICE StatisticsScorer(const TokenScorer& token, const Transform<T>& transform)
      : TokenScorer(token), transform_(transform), label_(integer_at(p_.labels, position_)) {}

  OAR_DEVICE void run() {
    token_.kept = keeps(p_, position_);
    const bool is_scored = token_.kept && check_classes();
    if (is_scored) {
      read_segments();
      find_slope();
    } else if (token_.kept) {
      results_.spoil();
      mean_ = squares_ = kNaN;
      token_.all = token_.supported = {kNaN, kNaN};
    }
    if (p_.candidate_logprobs) write_candidates(is_scored);
    if (lane_number() != 0) return;
    token_records<T, StatisticsToken<T>>(scratch_)[row_] = token_;
    results_.write<T>(p_, scratch_, row_, position_);
    store_if_wanted(p_.mean_logit, position_, mean_);
    store_if_wanted(p_.log_sum_squares, position_, squares_);
  }

 private:
  // Reports the classes that are out of range, and returns whether there are none.
  OAR_DEVICE bool check_classes() const {
    bool bad = !check_label(label_);
    const auto check = [&](const View& list, int64_t count, int operand) {
      warp().for_each(count, [&](int64_t k) {
        const int64_t index = class_at(list, position_, k);
        if (index == kPadding || is_class(p_, index)) return;
        report_class(faults_, operand, entry_of(list, position_, k), index, p_.classes);
        bad = true;
      });
    };
    check(p_.candidates, p_.candidate_count, p_.candidates_operand);
    check(p_.support, p_.support_count, p_.support_operand);
    return __ballot_sync(0xffffffff, bad) == 0;
  }

  OAR_DEVICE void read_segments() {
    const StatisticsSegment<T>* segments =
        statistics_segments<T>(scratch_) + row_ * scratch_.segments;
    const auto all = merge_segments(scratch_, [&](int64_t i) { return segments[i].all; });
    results_.take(p_, all);
    FurtherStats<double> further;
    warp().for_each(scratch_.segments, [&](int64_t i) {
      const FurtherStats<double> part = {segments[i].further.mean.raw,
                                         segments[i].further.squares.raw};
      further.mean += part.mean;
      further.squares += part.rebased(convert<double>(segments[i].all), all.max).squares;
    });
    further = {warp().sum(further.mean), warp().sum(further.squares)};
    mean_ = further.mean;
    if (p_.needs_squares()) squares_ = further.log_sum_squares(all);

    const auto supported =
        merge_segments(scratch_, [&](int64_t i) { return segments[i].supported; });
    supported_ = supported.normaliser();
    supported_.log_sum = keeping_nan(results_.softmax.log_sum, supported_.log_sum);
    if (!std::isnan(supported_.log_sum)) token_.best = static_cast<int32_t>(supported.argmax);
    results_.loss = supported_.log_p(logit_at(scratch_, transform_, row_, label_));
  }

  OAR_DEVICE void find_slope() {
    // The upstream gradients of the best class's log-probabilities, and those of the others.
    double of_best = 0;
    double of_others = 0;
    const auto add = [&](int64_t index, double upstream) {
      of_best += index == token_.best ? upstream : 0;
      of_others += index == token_.best || index == kPadding ? 0 : upstream;
    };
    if (lane_number() == 0) add(label_, given(p_.upstream, 0));
    const View& upstreams = p_.candidates_upstream;
    warp().for_each(upstreams ? p_.candidate_count : 0, [&](int64_t k) {
      add(class_at(p_.candidates, position_, k),
          load_float<double>(upstreams, entry_of(upstreams, position_, k)));
    });
    of_best = warp().sum(of_best);
    of_others = warp().sum(of_others);
    const double scale = p_.scale;
    token_.total = scale * (of_best + of_others);
    token_.at_best =
        -scale * dominant_minus_target(exp_parts(-supported_.log_sum), of_best, of_others);
    Slope<double> slope;
    slope.add_entropy(results_.entropy, given(p_.entropy_upstream, 0));
    token_.of_p = scale * slope.of_p();
    token_.of_log_p = scale * slope.of_log_p;
    token_.further = {scale * given(p_.mean_upstream, 0) / static_cast<double>(p_.classes),
                      scale * 2 * given(p_.squares_upstream, 0), squares_};
    token_.all = {results_.softmax.max, results_.softmax.log_sum};
    token_.supported = {supported_.max, supported_.log_sum};
  }

  OAR_DEVICE bool is_supported(int64_t index) const {
    bool found = !p_.support || index == label_;
    for (int64_t k = 0; !found && k < p_.support_count; ++k) {
      found = class_at(p_.support, position_, k) == index;
    }
    return found;
  }

  OAR_DEVICE void write_candidates(bool is_scored) const {
    warp().for_each(p_.candidate_count, [&](int64_t k) {
      const int64_t index = class_at(p_.candidates, position_, k);
      double logprob = results_.loss;  // 0 for an ignored token, and NaN for a spoilt one
      if (index == kPadding) {
        logprob = 0;
      } else if (is_scored) {
        logprob = supported_.log_p(is_supported(index) ? logit_at(scratch_, transform_, row_, index)
                                                       : -kInfinity);
      }
      store(p_.candidate_logprobs, entry_of(p_.candidate_logprobs, position_, k), logprob);
    });
  }

  const Transform<T>& transform_;
  int64_t label_;

  // These start as an ignored token's.
  StatisticsToken<T> token_ = {};
  Normaliser<double> supported_;
  double mean_ = 0;
  double squares_ = 0;
};

// Leaves in `g` the sum of each class's own upstream gradients, times the logit scale.
template <class T>
OAR_DEVICE void add_upstreams(const Problem& problem, const Place& place, const Position& position,
                              Lane<T>& g) {
  const auto add = [&](int index, T upstream) { place.add_at<T>(index, upstream, g); };
  const int64_t label = integer_at(problem.labels, position);
  if (place.holds(label)) {
    add(static_cast<int>(label),
        static_cast<T>(problem.scale * load_or(problem.upstream, position, 0)));
  }
  const View& upstreams = problem.candidates_upstream;
  place.for_each_listed(
      problem.candidates, upstreams ? problem.candidate_count : 0, position,
      [&](int64_t k) {
        return static_cast<T>(problem.scale *
                              load_float<double>(upstreams, entry_of(upstreams, position, k)));
      },
      add);
}

template <class T>
OAR_DEVICE void find_gradient(const Problem& problem, const Scratch& scratch,
                              const Transform<T>& transform, const Place& place,
                              const Position& position, const StatisticsToken<T>& token,
                              Lane<T>& g) {
  using V = Real<T>;
  add_upstreams<T>(problem, place, position, g);
  const unsigned members = find_support(problem, place, position);
  Lane<T> z;
  place.load_logits<T>(scratch.student.logits, scratch.bias, z);
  transform.apply(z);
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) {
    // Outside the support a logit may lie above its maximum, where the exponential would overflow.
    const V q = exp_of_gap(token.supported.log_p(has_bit(members, i) ? z[i] : V(-kInfinity)));
    const V sparse = place.class_of(i) == token.best ? token.at_best : g[i] - q * token.total;
    const V log_p = token.all.log_p(z[i]);
    const V p = exp_of_gap(log_p);
    g[i] = (has_bit(members, i) ? sparse : V(0)) +
           add_log_term(p * token.of_p, token.of_log_p, p, log_p);
  }
  if (problem.mean_upstream || problem.squares_upstream) {
#pragma unroll
    for (int i = 0; i < kLaneClasses; ++i) g[i] = g[i] + token.further.at(token.all.log_p(z[i]));
  }
  if (!transform.caps()) return;
  place.load_logits<T>(scratch.student.logits, scratch.bias, z);
  chain_cap<T>(transform, z, g);
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    differentiate_statistics(const __grid_constant__ Problem problem,
                             const __grid_constant__ Scratch scratch, Transform<T> transform,
                             const __grid_constant__ Chunk chunk, bool only_peak) {
  const Place place(problem, scratch);
  if (place.token >= chunk.count) return;
  const StatisticsToken<T> token = token_records<T, StatisticsToken<T>>(scratch)[place.token];
  Lane<T> g = {};
  if (token.kept) {
    find_gradient<T>(problem, scratch, transform, place,
                     problem.tokens.locate(chunk.first + place.token), token, g);
  }
  write_gradient<T>(scratch, chunk, place, only_peak, g);
}

}  // namespace

void take_statistics(const Call& call, const Problem& problem, const Scratch& scratch,
                     const Chunk& chunk) {
  with_compute_type(problem.compute, [&]<class T>(T) {
    const Grid by_segment = grid_of(chunk.count * scratch.segments);
    const Transform<T> transform(problem);
    const Real<T> mean_weight = 1 / static_cast<double>(greater<int64_t>(problem.classes, 1));
    call.launch(measure_statistics<T>, by_segment, problem, scratch, transform, mean_weight,
                chunk.first, chunk.count);
    run_scorer<StatisticsScorer, T>(call, problem, scratch, chunk);
    if (!problem.wants_gradients()) return;
    in_gradient_sweeps(chunk, [&](bool only_peak) {
      call.launch(differentiate_statistics<T>, by_segment, problem, scratch, transform, chunk,
                  only_peak);
    });
  });
}

}  // namespace oar::cuda::head
