// The loss and the gradient of one sequence. formulas/ctc has the maths, and scratch.h the
// schedule.
#if defined(OAR_CPU_CTC_SEQUENCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_CTC_SEQUENCE_INL_H_
#undef OAR_CPU_CTC_SEQUENCE_INL_H_
#else
#define OAR_CPU_CTC_SEQUENCE_INL_H_
#endif

#include "backends/cpu/ctc/frames-inl.h"
#include "backends/cpu/head/compensated_sum.h"
#include "ops/ctc_batch.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Sizes that serve any sequence of the batch with at most this many labels. One that has more
// labels than there are frames needs no lattice.
inline ctc::ScratchSizes scratch_sizes(const oar::ctc::Batch& batch, int64_t labels) {
  labels = std::min(labels, batch.frames());
  return {batch.frames(), labels, std::min(labels + 1, batch.classes()),
          batch.gradient != nullptr ? ctc::segment_length(batch.frames()) : 0};
}

class CtcSequence {
 public:
  using Batch = oar::ctc::Batch;

  // `upstream` is the gradient of this sequence's own loss. For logits, `others` has an entry for
  // each frame.
  CtcSequence(const Batch& batch, const Batch::Sequence& sequence, double upstream,
              ctc::Arena arena, OtherClasses* others)
      : batch_(batch),
        frames_(sequence.frames),
        labels_(sequence.labels),
        upstream_(upstream),
        scores_(batch.scores, sequence.number),
        sizes_(scratch_sizes(batch, labels_)),
        scratch_(arena, sizes_),
        steps_(frames_, labels_, scratch_.repeats),
        others_(others) {
    if (batch.gradient != nullptr) gradient_ = {*batch.gradient, sequence.number};
    has_enough_frames_ = labels_ <= frames_ && labels_ + read_labels(sequence) <= frames_;
  }

  // Does the work on whole rows, for any range of the batch's frames. Threads may share it.
  void prepare(int64_t begin, int64_t end) const {
    const int64_t measured = batch_.has_logits && has_enough_frames_ ? std::min(end, frames_) : 0;
    if (is_float64()) {
      measure<double>(begin, measured);
    } else {
      measure<float>(begin, measured);
    }
    if (gradient_.is_present()) gradient_.fill(std::max(begin, measured), end, 0);
  }

  // Returns the loss, and finishes the gradient. All frames must have been prepared.
  double finish() const {
    double loss = has_enough_frames_ ? sweep_forward() : kInfinity;
    if (batch_.has_logits && batch_.loss != nullptr && is_confident(loss, is_float64())) {
      loss = confident_loss();
    }
    const Outcome outcome =
        Outcome::of(loss, upstream_, batch_.options.zero_infinity != 0, is_float64());
    if (!gradient_.is_present()) return outcome.loss;
    if (outcome.has_gradient) {
      sweep_backward();
    } else {
      gradient_.fill(0, frames_, outcome.filler);
    }
    return outcome.loss;
  }

 private:
  static constexpr int kLanes = Doubles::kLanes;

  bool is_float64() const { return batch_.scores.dtype == DType::kF64; }

  // Returns how many labels repeat the one before. Each needs a frame for the blank between them.
  int64_t read_labels(const Batch::Sequence& sequence) {
    int64_t* const distinct = scratch_.own_classes + 1;
    for (int64_t i = 0; i < labels_; ++i) distinct[i] = batch_.label(sequence, i);
    std::sort(distinct, distinct + labels_);
    int64_t* const end = std::unique(distinct, distinct + labels_);
    scratch_.own_classes[0] = batch_.options.blank;
    own_ = {scratch_.own_classes, end};

    std::fill_n(scratch_.repeats, steps_.width(), 0);
    int64_t repeats = 0;
    for (int64_t i = 0; i < labels_; ++i) {
      const int64_t* place = std::lower_bound(distinct, end, batch_.label(sequence, i));
      scratch_.places[i] = static_cast<int32_t>(place - scratch_.own_classes);
      if (i == 0 || scratch_.places[i] != scratch_.places[i - 1]) continue;
      scratch_.repeats[i] = 1;
      ++repeats;
    }
    return repeats;
  }

  template <class T>
  HWY_NOINLINE void measure(int64_t begin, int64_t end) const {
    FrameSoftmax<T> softmax(scores_, gradient_, own_, upstream_);
    for (int64_t t = begin; t < end; ++t) others_[t] = softmax.run(t, std::min(t + 1, end - 1));
  }

  // Computes the emissions of a frame's own classes into this entry of their table.
  void emit(int64_t frame, int64_t entry) const {
    const int64_t count = std::ssize(own_);
    double* scores = scratch_.per_class;
    Doubles(-kInfinity).store(scores + (count - 1) / kLanes * kLanes);
    scores_.gather(frame, own_, scores);
    Doubles highest = -kInfinity;
    for (int64_t u = 0; u < count; u += kLanes) {
      highest = at_least(highest, Doubles::load(scores + u));
    }
    const double offset = highest_lane(finite_origin(highest));
    const ctc::ScaledArray classes = scratch_.class_emissions[entry];
    for (int64_t u = 0; u < count; u += kLanes) {
      store(scaled_exp(Doubles::load(scores + u) - offset), classes, u);
    }
    scratch_.offsets[entry] = offset;
  }

  // Spreads the emissions in this entry over the frame's labels.
  Emissions emissions(int64_t frame, int64_t entry) const {
    const ctc::ScaledArray classes = scratch_.class_emissions[entry];
    const ctc::ScaledArray labels = scratch_.label_emissions[0];
    store(Weights::zero(), labels, -kLanes);
    store(Weights::zero(), labels, steps_.width() - kLanes);
    const auto [begin, end] = steps_.band(frame);
    const int64_t last = std::min(end, labels_);
    const int32_t* places = scratch_.places;
    for (int64_t i = std::max<int64_t>(begin - 1, 0); i < last; ++i) {
      labels.mantissas[i] = classes.mantissas[places[i]];
      labels.exponents[i] = classes.exponents[places[i]];
    }
    return {classes.mantissas[0], classes.exponents[0], labels};
  }

  // For a frame whose emissions are in this entry. It leaves them in `per_class` as plain numbers.
  FrameStats stats(int64_t frame, int64_t entry) const {
    const ctc::ScaledArray classes = scratch_.class_emissions[entry];
    Doubles sum = 0;
    for (int64_t u = 0; u < std::ssize(own_); u += kLanes) {
      const Doubles emission = load(classes, u).relative_to(0);
      emission.store(scratch_.per_class + u);
      sum = sum + emission;
    }
    const double offset = scratch_.offsets[entry];
    if (!batch_.has_logits) return FrameStats::of_log_probs(offset, sum_of_lanes(sum));
    return FrameStats::of_logits(offset, sum_of_lanes(sum), others_[frame]);
  }

  double sweep_forward() const {
    const ctc::Cells alpha = scratch_.sweeping[0];
    steps_.start(alpha, 0);
    head::CompensatedSum loss_terms;
    for (int64_t t = 0; t < frames_; ++t) {
      if (sizes_.segment > 0 && t % sizes_.segment == 0) {
        steps_.copy(alpha, scratch_.checkpoints[t / sizes_.segment]);
      }
      emit(t, 0);
      loss_terms += stats(t, 0).loss_term;
      steps_.forward(t, alpha, emissions(t, 0), alpha);
    }
    const Weights total = steps_.total(alpha);
    return sequence_loss(loss_terms.value(), hn::GetLane(total.mantissa.raw),
                         hn::GetLane(total.exponent.raw));
  }

  void sweep_backward() const {
    const ctc::Cells beta = scratch_.sweeping[0];
    steps_.start(beta, labels_);
    for (int64_t segment = ceil_div(frames_, sizes_.segment) - 1; segment >= 0; --segment) {
      const int64_t first = segment * sizes_.segment;
      const int64_t count = std::min(sizes_.segment, frames_ - first);
      for (int64_t i = 0; i < count; ++i) {
        emit(first + i, i);
        steps_.forward(first + i, i == 0 ? scratch_.checkpoints[segment] : scratch_.segment[i - 1],
                       emissions(first + i, i), scratch_.segment[i]);
      }
      for (int64_t i = count - 1; i >= 0; --i) {
        const ctc::Cells cells = scratch_.segment[i];
        const double blanks = steps_.backward(first + i, beta, emissions(first + i, i), cells);
        write_own_gradient(first + i, i, blanks, cells.labels.mantissas);
      }
    }
  }

  // A class's *occupancy* is its part of the weight that passes through the frame. Dividing by the
  // frame's own total, and not the sequence's, cancels the rounding errors that its cells share.
  void write_own_gradient(int64_t frame, int64_t entry, double blanks, const double* labels) const {
    const int64_t count = std::ssize(own_);
    const FrameStats frame_stats = stats(frame, entry);
    double* weights = scratch_.class_emissions[entry].mantissas;  // which are no longer needed
    std::fill_n(weights, count, 0);
    weights[0] = blanks;
    const auto [begin, end] = steps_.band(frame);
    for (int64_t i = begin, last = std::min(end - 1, labels_); i < last; ++i) {
      weights[scratch_.places[i]] += labels[i];
    }
    const double to_occupancy = 1 / sum_of(weights, static_cast<int>(count));

    double* slopes = scratch_.per_class;
    int64_t likeliest = -1;
    double other_slopes = frame_stats.other_probability;
    for (int64_t u = 0; u < count; ++u) {
      const double probability = slopes[u] * frame_stats.to_probability;
      const double slope = probability - weights[u] * to_occupancy;
      slopes[u] = slope * upstream_;
      if (probability > kLikelyProbability) {
        likeliest = u;
      } else {
        other_slopes += slope;
      }
    }
    if (likeliest >= 0) slopes[likeliest] = (0 - other_slopes) * upstream_;
    gradient_.scatter(frame, own_, slopes);
  }

  // See formulas/ctc/frames.inc. No state that matters here can underflow, so they are plain
  // doubles.
  double confident_loss() const {
    double* blanks = scratch_.sweeping[0].blanks.mantissas;
    double* labels = scratch_.sweeping[0].labels.mantissas;
    steps_.start(scratch_.sweeping[0], 0);
    double leaked = 0;
    for (int64_t t = 0; t < frames_; ++t) {
      emit(t, 0);
      const FrameStats frame_stats = stats(t, 0);
      const auto own_class = [&](int64_t u) OAR_LAMBDA -> Rivals::Class {
        return {scratch_.per_class[u] * frame_stats.to_probability, u};
      };
      const auto label = [&](int64_t i) OAR_LAMBDA {
        return i < labels_ ? own_class(scratch_.places[i]) : Rivals::Class{0, -1};
      };
      Rivals rivals = {.rest = frame_stats.other_probability};
      for (int64_t u = 1; u < std::ssize(own_); ++u) rivals.add(own_class(u));
      double leak = 0;
      for (int64_t j = labels_; j >= 0; --j) {
        const Rivals::Class next = label(j);
        leak += blanks[j] * rivals.leak(next, next) + labels[j] * rivals.leak(next, label(j + 1));
        const double at_blank = blanks[j] + labels[j - 1];
        labels[j] =
            (labels[j] + (scratch_.repeats[j] == 1 ? blanks[j] : at_blank)) * next.probability;
        blanks[j] = at_blank * own_class(0).probability;
      }
      leaked += leak;
    }
    for (int64_t j = 0; j < labels_; ++j) leaked += blanks[j] + labels[j - 1];
    return -std::log1p(-leaked);
  }

  const Batch& batch_;
  int64_t frames_;
  int64_t labels_;
  double upstream_;
  FrameRows scores_;
  FrameRows gradient_;
  ctc::ScratchSizes sizes_;
  ctc::Scratch scratch_;
  Steps steps_;
  OtherClasses* others_;
  std::span<const int64_t> own_;
  bool has_enough_frames_ = false;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
