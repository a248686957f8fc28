// A warp for each token turns its segments' sums into its results. That is little work, so it is in
// float64 whatever the compute type.
#include "backends/cuda/head/warps.cuh"

namespace oar::cuda::head {
namespace {

using Kind = Problem::Kind;

OAR_DEVICE double warp_sum(double value) { return warp_reduce(value, Add{}); }

// A weight of 0 beats an infinity.
OAR_DEVICE double times(double weight, double value) {
  return weighted<Real<double>>(weight, value).raw;
}

// A whole token's summary.
struct Distribution : Summary<double> {
  // Adds a part's sums, restated for this maximum. Returns the factor by which they shrank.
  template <class T>
  OAR_DEVICE double add(const Summary<T>& part) {
    const bool leads = part.max == max;
    const double rise = leads ? 0 : max - part.max;
    const double shrink = std::exp(-rise);
    const double total = double{part.maxima} + part.others;
    maxima += leads ? part.maxima : 0;
    others += leads ? part.others : shrink * total;
    gaps += shrink * part.gaps + times(shrink * total, rise);
    return shrink;
  }

  OAR_DEVICE void sum_over_lanes() {
    maxima = warp_sum(maxima);
    others = warp_sum(others);
    gaps = warp_sum(gaps);
  }

  OAR_DEVICE double total() const { return maxima + others; }
  // NaN for a token that has no probabilities.
  OAR_DEVICE double log_sum() const {
    return std::fabs(max) == kInfinity ? kNaN : std::log1p(others + (maxima - 1));
  }
};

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
  OAR_DEVICE void merge_segments() {
    const auto* segments =
        static_cast<const Segment<T>*>(scratch_.segment_records) + row_ * scratch_.segments;
    for (int64_t i = lane_number(); i < scratch_.segments; i += kWarpSize) {
      student_.max = std::fmax(student_.max, double{segments[i].student.max});
      if (p_.teacher_input) teacher_.max = std::fmax(teacher_.max, double{segments[i].teacher.max});
    }
    student_.max = warp_reduce(student_.max, Max{});
    if (p_.teacher_input) teacher_.max = warp_reduce(teacher_.max, Max{});
    int argmax = INT32_MAX;
    for (int64_t i = lane_number(); i < scratch_.segments; i += kWarpSize) {
      const Segment<T>& segment = segments[i];
      student_.add(segment.student);
      if (segment.student.max == student_.max) argmax = lesser(argmax, segment.argmax);
      const double shrink = p_.teacher_input ? teacher_.add(segment.teacher) : 1;
      const double rise =
          segment.student.max == student_.max ? 0 : student_.max - segment.student.max;
      weighted_gaps_ += times(shrink, segment.weighted_gaps + times(segment.target_weights, rise));
    }
    student_.sum_over_lanes();
    if (p_.teacher_input) teacher_.sum_over_lanes();
    if (p_.teacher_input || p_.smoothing != 0) weighted_gaps_ = warp_sum(weighted_gaps_);
    log_sum_ = student_.log_sum();
    if (p_.needs_entropy()) entropy_ = student_.gaps / student_.total() + log_sum_;
    if (p_.argmax) argmax = warp_reduce(argmax, Least{});
    argmax_ = log_sum_ == log_sum_ ? argmax : -1;
  }

  OAR_DEVICE void read_stats() {
    const int64_t offset = p_.saved_stats.offset(position_);
    student_.max = load_float<double>(p_.saved_stats, offset);
    log_sum_ = load_float<double>(p_.saved_stats, offset + p_.saved_stats.axis_stride);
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

  // The gradient of the token's loss. A division by 0 leaves none.
  OAR_DEVICE double loss_upstream() const {
    const double divisor = scratch_.totals->divisor;
    return given(p_.upstream, 1) * (divisor == 0 ? 0 : 1 / divisor);
  }

  OAR_DEVICE void spoil() {
    student_.max = log_sum_ = loss_ = entropy_ = kNaN;
    argmax_ = -1;
  }

  // The log-probability is a cross-entropy negated. The entropy H has the slope -p (log p + H).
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
    const double smoothed = scratch_.totals->smoothed_weights;
    const double gap = student_.max - logit(label);
    const double logsumexp = student_.max + log_sum_;
    const bool scores = p_.kind == Kind::kScores;
    loss_ = scores ? -gap - log_sum_
                   : times(target_weight, gap) + weighted_gaps_ +
                         (target_weight + smoothed) * log_sum_ + p_.z_loss * logsumexp * logsumexp;

    const double upstream = scores ? -given(p_.upstream, 0) : loss_upstream();
    const double of_log_p = -given(p_.entropy_upstream, 0);
    const double extra =
        p_.z_loss != 0 ? upstream * 2 * p_.z_loss * logsumexp : of_log_p * entropy_;
    token_.of_p = static_cast<T>(p_.scale * (upstream * (target_weight + smoothed) + extra));
    token_.of_log_p = static_cast<T>(p_.scale * of_log_p);
    token_.of_target = static_cast<T>(p_.scale * upstream * p_.spread());
    // With p - 1 taken whole, so that a confident token's tiny gradient keeps its precision.
    const double log_p = -gap - log_sum_;
    const double p = std::exp(log_p);
    const double from_targets =
        target_weight * std::expm1(log_p) + (p * smoothed - p_.spread() * weight);
    token_.label = static_cast<int32_t>(label);
    token_.at_label = static_cast<T>(
        p_.scale * (upstream * from_targets + p * extra + times(p, log_p) * of_log_p));
  }

  // The loss is the cross-entropy, less the teacher's entropy.
  OAR_DEVICE void against_teacher() {
    if (p_.top_k > 0 && !read_top_k()) return spoil();
    const double upstream = p_.scale * loss_upstream();
    token_.of_target = static_cast<T>(upstream);
    if (p_.top_k == 0 && !p_.has_dense_teacher()) {
      token_.of_p = static_cast<T>(upstream * 0);
      return;
    }
    const double log_sum = teacher_.log_sum();
    loss_ = (weighted_gaps_ - teacher_.gaps) / teacher_.total() + (log_sum_ - log_sum);
    token_.of_p = static_cast<T>(log_sum == log_sum ? upstream : kNaN);
    token_.teacher_max = static_cast<T>(teacher_.max);
    token_.teacher_log_sum = static_cast<T>(log_sum);
    token_.top_max = teacher_.max;
    token_.top_total = teacher_.total();
  }

  // Returns whether every index is a class.
  OAR_DEVICE bool read_top_k() {
    const View& logprobs = p_.top_logprobs;
    const View& indices = p_.top_indices;
    const auto logprob = [&](int64_t k) {
      return load_float<double>(logprobs, logprobs.offset(position_) + k * logprobs.axis_stride);
    };
    for (int64_t k = lane_number(); k < p_.top_k; k += kWarpSize) {
      teacher_.max = std::fmax(teacher_.max, logprob(k));
    }
    teacher_.max = warp_reduce(teacher_.max, Max{});
    bool bad = false;
    for (int64_t k = lane_number(); k < p_.top_k; k += kWarpSize) {
      const int64_t offset = indices.offset(position_) + k * indices.axis_stride;
      const int64_t index = load_integer(indices.data, indices.dtype, offset);
      if (!is_class(p_, index)) {
        report_class(faults_, p_.class_operand, offset, index, p_.classes);
        bad = true;
        continue;
      }
      const double gap = (teacher_.max - logprob(k)) * p_.scale;
      const double target_weight = std::exp(-gap);
      teacher_.maxima += gap == 0 ? 1 : 0;
      teacher_.others += gap == 0 ? 0 : target_weight;
      teacher_.gaps += times(target_weight, gap);
      weighted_gaps_ += times(target_weight, student_.max - logit(index));
    }
    teacher_.sum_over_lanes();
    weighted_gaps_ = warp_sum(weighted_gaps_);
    return __ballot_sync(0xffffffff, bad) == 0;
  }

  OAR_DEVICE void write() {
    token_.max = static_cast<T>(token_.kept ? student_.max : 0);
    token_.log_sum = static_cast<T>(log_sum_);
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
  Distribution student_ = {{-kInfinity, 0, 0, 0}};
  Distribution teacher_ = {{-kInfinity, 0, 0, 0}};
  double weighted_gaps_ = 0;
  double log_sum_ = 0;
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
