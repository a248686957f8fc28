// A warp for each token merges its segments' statistics and makes its results.
#include "backends/cuda/head/token.cuh"

namespace oar::cuda::head {
namespace {

using Kind = Problem::Kind;

template <class T>
class LossScorer : TokenScorer {
 public:
  OAR_DEVICE LossScorer(const TokenScorer& token, const Transform<T>& transform)
      : TokenScorer(token), transform_(transform) {}

  OAR_DEVICE void run() {
    token_.kept = keeps(p_, position_);
    if (token_.kept) {
      p_.measures() ? read_segments() : read_stats();
      p_.kind == Kind::kKlDiv ? against_top_k() : against_label();
    }
    if (lane_number() == 0) write();
  }

 private:
  OAR_DEVICE void read_segments() {
    const Segment<T>* segments = segment_records<T>(scratch_) + row_ * scratch_.segments;
    student_ = merge_segments(scratch_, [&](int64_t i) { return segments[i].student; });
    results_.take(p_, student_);
  }

  OAR_DEVICE void read_stats() {
    const int64_t offset = p_.saved_stats.offset(position_);
    results_.softmax = {load_float<double>(p_.saved_stats, offset),
                        load_float<double>(p_.saved_stats, offset + p_.saved_stats.axis_stride)};
  }

  OAR_DEVICE double logit(int64_t index) const {
    return logit_at(scratch_, transform_, row_, index);
  }

  // `per_weight` turns what the gradient's kernel loads for a class into its target weight.
  OAR_DEVICE void keep_slope(const Slope<double>& slope, double per_weight) {
    token_.of_p = static_cast<T>(p_.scale * slope.of_p());
    token_.of_log_p = static_cast<T>(p_.scale * slope.of_log_p);
    token_.of_target = static_cast<T>(p_.scale * slope.upstream * per_weight);
  }

  OAR_DEVICE void against_label() {
    const int64_t label = integer_at(p_.labels, position_);
    if (!check_label(label)) return results_.spoil();
    const Matrix& weights = scratch_.class_weights;
    const double weight = weights.columns != 0 ? weights.row<T>(0)[label] : 1;
    const double target_weight = weight * (1 - p_.smoothing);
    const double z = logit(label);
    const double log_p = results_.softmax.log_p(z);
    Slope<double> slope;
    if (p_.kind != Kind::kCrossEntropy) {
      results_.loss = log_p;
      slope = LogProbability::slope(given(p_.upstream, 0));
      if (p_.entropy_upstream) slope.add_entropy(results_.entropy, given(p_.entropy_upstream, 0));
    } else {
      const CrossEntropy objective = {p_.z_loss, scratch_.totals->denominator,
                                      scratch_.totals->z_denominator};
      const double total_weight = target_weight + scratch_.totals->smoothed_weights;
      student_.add_target(target_weight, z);
      if (p_.loss)
        results_.loss = objective.value(results_.softmax, total_weight, student_.target_gap);
      slope = objective.slope(results_.softmax, total_weight, given(p_.upstream, 1));
    }
    keep_slope(slope, p_.spread());
    // The label may have nearly all of p, so it takes the precise formula.
    const ExpParts<double> p = exp_parts(log_p);
    const double at_label = slope.at(p, target_weight + p_.spread() * weight);
    token_.label = static_cast<int32_t>(label);
    token_.at_label =
        static_cast<T>(p_.scale * add_log_term(at_label, slope.of_log_p, value_of(p), log_p));
  }

  OAR_DEVICE void against_top_k() {
    if (p_.top_k > 0 && !read_top_k()) return results_.spoil();
    const Distillation objective = {p_.top_k > 0, scratch_.totals->denominator};
    results_.loss = objective.value(student_, teacher_);
    Slope<double> slope = objective.slope(teacher_.normaliser(), given(p_.upstream, 1));
    if (p_.entropy_upstream) slope.add_entropy(results_.entropy, given(p_.entropy_upstream, 0));
    keep_slope(slope, 1);
    token_.top_total = teacher_.sum();
  }

  // Returns whether every index is a class.
  OAR_DEVICE bool read_top_k() {
    const View& logprobs = p_.top_logprobs;
    const View& indices = p_.top_indices;
    const auto logprob = [&](int64_t k) {
      return load_float<double>(logprobs, logprobs.offset(position_) + k * logprobs.axis_stride);
    };
    double max = -kInfinity;
    for (int64_t k = lane_number(); k < p_.top_k; k += kWarpSize) max = std::fmax(max, logprob(k));
    token_.top_max = warp().max(max);
    // Subtracting the maximum before scaling keeps a large offset from costing precision.
    teacher_ = {.max = 0};
    SoftmaxStats<double> own = {.max = student_.max};
    bool bad = false;
    for (int64_t k = lane_number(); k < p_.top_k; k += kWarpSize) {
      const int64_t offset = indices.offset(position_) + k * indices.axis_stride;
      const int64_t index = load_integer(indices.data, indices.dtype, offset);
      if (!is_class(p_, index)) {
        report_class(faults_, p_.class_operand, offset, index, p_.classes);
        bad = true;
        continue;
      }
      const double z = (logprob(k) - token_.top_max) * p_.teacher_scale;
      const double e = std::exp(z);
      teacher_ = teacher_ + SoftmaxStats<double>::of_logit(z, 0, e);
      own.add_target(e, logit(index));
      // The entry's q may have underflowed to 0.
      if (z > -kInfinity && logit(index) == -kInfinity) own.target_gap = kInfinity;
    }
    teacher_ = warp().sum(teacher_);
    student_.target_gap = warp_reduce(own.target_gap, Add{});
    return __ballot_sync(0xffffffff, bad) == 0;
  }

  OAR_DEVICE void write() {
    token_.max = static_cast<T>(results_.softmax.max);
    token_.log_sum = static_cast<T>(results_.softmax.log_sum);
    token_records<T>(scratch_)[row_] = token_;
    results_.write<T>(p_, scratch_, row_, position_);
  }

  const Transform<T>& transform_;

  // These start as an ignored token's.
  Token<T> token_ = {0, 0, 0, 0, 0, 0, -1, false, 0, 0};
  SoftmaxStats<double> student_;
  SoftmaxStats<double> teacher_;
};

}  // namespace

void score(const Call& call, const Problem& problem, const Scratch& scratch, const Chunk& chunk) {
  with_compute_type(problem.compute,
                    [&]<class T>(T) { run_scorer<LossScorer, T>(call, problem, scratch, chunk); });
}

}  // namespace oar::cuda::head
