// A warp for each token merges its segments' statistics and makes its results. That is little work,
// so it is in float64 whatever the compute type.
#include "backends/cuda/head/warps.cuh"

namespace oar::cuda::head {
namespace {

using Kind = Problem::Kind;

template <class T>
class Scorer {
 public:
  OAR_DEVICE Scorer(const Problem& problem, const Scratch& scratch, const Transform<T>& transform,
                    const Faults& faults, int64_t row, const Position& position)
      : p_(problem),
        scratch_(scratch),
        transform_(transform),
        faults_(faults),
        row_(row),
        position_(position) {}

  OAR_DEVICE void run() {
    token_.kept = keeps(p_, position_);
    if (token_.kept) {
      p_.measures() ? merge_segments() : read_stats();
      p_.kind == Kind::kKlDiv ? against_teacher() : against_label();
    }
    if (lane_number() == 0) write();
  }

 private:
  static OAR_DEVICE TeamMember warp() { return {lane_number(), kWarpSize, nullptr}; }

  OAR_DEVICE void merge_segments() {
    const auto* segments =
        static_cast<const Segment<T>*>(scratch_.segment_records) + row_ * scratch_.segments;
    const auto teacher_of = [&](int64_t i) { return convert<double>(segments[i].teacher); };
    const auto student_of = [&](int64_t i) {
      SoftmaxStats<double> part = convert<double>(segments[i].student);
      part.argmax += static_cast<double>(i * kSegmentClasses);
      if (p_.teacher_input) part.scale_target(teacher_of(i).rescaling(teacher_.max));
      return part;
    };
    if (p_.teacher_input) teacher_ = merge<double>(scratch_.segments, teacher_of, warp());
    student_ = merge<double>(scratch_.segments, student_of, warp());
    softmax_ = student_.normaliser();
    if (p_.needs_entropy()) entropy_ = student_.entropy();
    if (p_.argmax && !std::isnan(softmax_.log_sum)) argmax_ = static_cast<int>(student_.argmax);
  }

  OAR_DEVICE void read_stats() {
    const int64_t offset = p_.saved_stats.offset(position_);
    softmax_ = {load_float<double>(p_.saved_stats, offset),
                load_float<double>(p_.saved_stats, offset + p_.saved_stats.axis_stride)};
  }

  // With the same bits as in the sweeps.
  OAR_DEVICE double logit(int64_t index) const {
    Real<T> z[1] = {scratch_.student.logits.row<T>(row_)[index]};
    if (scratch_.bias.columns != 0) z[0] = z[0] + scratch_.bias.row<T>(0)[index];
    transform_.apply(z);
    return z[0].raw;
  }

  OAR_DEVICE double given(const View& view, double if_absent) const {
    return view ? load_float<double>(view, view.offset(position_)) : if_absent;
  }

  OAR_DEVICE void spoil() {
    softmax_ = {kNaN, kNaN};
    loss_ = entropy_ = kNaN;
    argmax_ = -1;
  }

  // `per_weight` turns what the gradient's kernel loads for a class into its target weight.
  OAR_DEVICE void keep_slope(const Slope<double>& slope, double per_weight) {
    token_.of_p = static_cast<T>(p_.scale * slope.of_p());
    token_.of_log_p = static_cast<T>(p_.scale * slope.of_log_p);
    token_.of_target = static_cast<T>(p_.scale * slope.upstream * per_weight);
  }

  OAR_DEVICE void against_label() {
    const int64_t label = integer_at(p_.labels, position_);
    if (!is_class(p_, label)) {
      if (lane_number() == 0) {
        report_class(faults_, p_.class_operand, p_.labels.offset(position_), label, p_.classes);
      }
      return spoil();
    }
    const Matrix& weights = scratch_.class_weights;
    const double weight = weights.columns != 0 ? weights.row<T>(0)[label] : 1;
    const double target_weight = weight * (1 - p_.smoothing);
    const double z = logit(label);
    const double log_p = softmax_.log_p(z);
    Slope<double> slope;
    if (p_.kind == Kind::kScores) {
      loss_ = log_p;
      slope = LogProbability::slope(given(p_.upstream, 0));
      if (p_.entropy_upstream) slope.add_entropy(entropy_, given(p_.entropy_upstream, 0));
    } else {
      const CrossEntropy objective = {p_.z_loss, scratch_.totals->denominator,
                                      scratch_.totals->z_denominator};
      const double total_weight = target_weight + scratch_.totals->smoothed_weights;
      student_.add_target(target_weight, z);
      if (p_.loss) loss_ = objective.value(softmax_, total_weight, student_.target_gap);
      slope = objective.slope(softmax_, total_weight, given(p_.upstream, 1));
    }
    keep_slope(slope, p_.spread());
    // The label may have nearly all of p, so it takes the precise formula.
    const ExpParts<double> p = exp_parts(log_p);
    const double at_label = slope.at(p, target_weight + p_.spread() * weight);
    token_.label = static_cast<int32_t>(label);
    token_.at_label =
        static_cast<T>(p_.scale * add_log_term(at_label, slope.of_log_p, value_of(p), log_p));
  }

  OAR_DEVICE void against_teacher() {
    if (p_.top_k > 0 && !read_top_k()) return spoil();
    const Distillation objective = {p_.top_k > 0 || p_.has_dense_teacher(),
                                    scratch_.totals->denominator};
    const Normaliser<double> teacher = teacher_.normaliser();
    loss_ = objective.value(student_, teacher_);
    keep_slope(objective.slope(teacher, given(p_.upstream, 1)), 1);
    token_.teacher_max = static_cast<T>(teacher.max);
    token_.teacher_log_sum = static_cast<T>(teacher.log_sum);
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
      const double z = (logprob(k) - token_.top_max) * p_.scale;
      const double e = std::exp(z);
      teacher_ = teacher_ + SoftmaxStats<double>::of_logit(z, 0, e);
      own.add_target(e, logit(index));
    }
    teacher_ = warp().sum(teacher_);
    student_.target_gap = warp_reduce(own.target_gap, Add{});
    return __ballot_sync(0xffffffff, bad) == 0;
  }

  OAR_DEVICE void write() {
    token_.max = static_cast<T>(softmax_.max);
    token_.log_sum = static_cast<T>(softmax_.log_sum);
    static_cast<Token<T>*>(scratch_.token_records)[row_] = token_;
    scratch_.losses[row_] = loss_;
    if (row_ == 0) scratch_.totals->peak = 0;
    if (p_.loss && p_.reduction == OAR_REDUCTION_NONE) {
      store(p_.loss, p_.loss.offset(position_), loss_);
    }
    if (p_.entropy) store(p_.entropy, p_.entropy.offset(position_), entropy_);
    if (p_.argmax)
      reinterpret_cast<int64_t*>(p_.argmax.data)[p_.argmax.offset(position_)] = argmax_;
    if (!p_.stats) return;
    T* stats = reinterpret_cast<T*>(p_.stats.data) + p_.stats.offset(position_);
    stats[0] = token_.max;
    stats[p_.stats.axis_stride] = token_.log_sum;
  }

  const Problem& p_;
  const Scratch& scratch_;
  const Transform<T>& transform_;
  const Faults& faults_;
  int64_t row_;  // in the chunk
  Position position_;

  // These start as an ignored token's.
  Token<T> token_ = {0, 0, 0, 0, 0, 0, 0, 0, -1, false, 0, 0};
  SoftmaxStats<double> student_;
  SoftmaxStats<double> teacher_;
  Normaliser<double> softmax_;
  double loss_ = 0;
  double entropy_ = 0;
  int argmax_ = -1;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    score_tokens(const __grid_constant__ Problem problem, const __grid_constant__ Scratch scratch,
                 Transform<T> transform, Faults faults, int64_t first, int64_t count) {
  const int64_t row = warp_number();
  if (row >= count) return;
  Scorer<T>(problem, scratch, transform, faults, row, problem.tokens.locate(first + row)).run();
}

}  // namespace

void score(const Call& call, const Problem& problem, const Scratch& scratch, const Chunk& chunk) {
  with_compute_type(problem.compute, [&]<class T>(T) {
    call.launch(score_tokens<T>, grid_of(chunk.count), problem, scratch, Transform<T>(problem),
                call.faults(), chunk.first, chunk.count);
  });
}

}  // namespace oar::cuda::head
