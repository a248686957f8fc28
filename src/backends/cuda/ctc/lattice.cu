// A block sweeps one sequence's lattice, a frame at a time, with a blank and a label in each
// thread.
//
// As on the cpu, only a checkpoint is kept of each segment of frames, and the backward sweep
// computes the segment again. What does not depend on the frame before, which is the emissions and
// the gradient, is done for a whole segment at once.
#include "backends/cuda/ctc/problem.cuh"
#include "backends/cuda/primitives/sum.h"

namespace oar::cuda::ctc {
namespace {

constexpr int kMostThreads = 512;

// Each table's rows have the columns of all sequences.
struct Tables {
  int segment_length;
  Cell* checkpoints;  // alpha before each segment, and after the last
  Cell* segment;
  Cell* sweeping;  // two rows, which take turns
  Weight* emissions;
};

class Lattice {
 public:
  OAR_DEVICE Lattice(const Problem& problem, const Tables& tables, const Sequence& sequence)
      : problem_(problem),
        tables_(tables),
        first_column_(sequence.first_column),
        frames_(sequence.frames),
        labels_(sequence.labels) {}

  // Every thread gets the loss. The last segment stays in the tables.
  OAR_DEVICE double sweep_forward() const {
    start(row(tables_.checkpoints, 0), 0);
    for (int s = 0; s < segments(); ++s) {
      run_segment(s);
      for (int j = own(); j <= labels_; j += threads()) {
        row(tables_.checkpoints, s + 1)[j] = row(tables_.segment, length_of(s) - 1)[j];
      }
      __syncthreads();
    }
    Compensated terms = {0, 0};
    for (int t = own(); t < frames_; t += threads()) {
      terms = terms + Compensated{frame(t).stats.loss_term, 0};
    }
    const Cell* last = row(tables_.checkpoints, segments());
    const Weight total = (last[labels_].blank + label_of(last, labels_ - 1)).normalised();
    return sequence_loss(block_reduce(terms, Add{}, shared_memory()).value(), total.mantissa.raw,
                         total.exponent.raw);
  }

  OAR_DEVICE void sweep_backward(double upstream) const {
    start(row(tables_.sweeping, frames_ % 2), labels_);
    for (int s = segments() - 1; s >= 0; --s) {
      if (s + 1 < segments()) run_segment(s);
      for (int i = length_of(s) - 1; i >= 0; --i) step_backward(first_of(s) + i, i);
      for (int i = own() / kWarpSize; i < length_of(s); i += threads() / kWarpSize) {
        write_own_gradient(first_of(s) + i, i, upstream);
      }
      __syncthreads();
    }
  }

  // See formulas/ctc/frames.inc. No state that matters here can underflow, so only mantissas count.
  OAR_DEVICE double confident_loss() const {
    start(row(tables_.sweeping, 0), 0);
    double leaked = 0;
    for (int t = 0; t < frames_; ++t) {
      const auto class_at = [&](int j) -> Rivals::Class {
        const int id = column(j).id;
        const double weight = plain(emission(problem_, t, number(), id, frame(t).offset));
        return {weight * frame(t).stats.to_probability, id};
      };
      const auto label = [&](int j) { return j < labels_ ? class_at(j) : Rivals::Class{0, -1}; };
      Rivals rivals;
      for (int j = own(); j < labels_; j += threads()) {
        if (column(j).is_first_of_class) rivals.add(label(j));
      }
      rivals = block_reduce(rivals, MergeRivals{}, shared_memory());
      rivals.rest += frame(t).stats.other_probability;
      const Cell* from = row(tables_.sweeping, t % 2);
      Cell* to = row(tables_.sweeping, (t + 1) % 2);
      for (int j = own(); j <= labels_; j += threads()) {
        const Rivals::Class next = label(j);
        const double at_blank = from[j].blank.mantissa.raw;
        const double at_label = from[j].label.mantissa.raw;
        leaked += at_blank * rivals.leak(next, next) + at_label * rivals.leak(next, label(j + 1));
        const double arriving = at_blank + label_of(from, j - 1).mantissa.raw;
        to[j].blank.mantissa = arriving * class_at(labels_).probability;
        to[j].label.mantissa =
            (at_label + (column(j).is_repeat ? at_blank : arriving)) * next.probability;
      }
      __syncthreads();
    }
    const Cell* last = row(tables_.sweeping, frames_ % 2);
    for (int j = own(); j < labels_; j += threads()) {
      leaked += last[j].blank.mantissa.raw + label_of(last, j - 1).mantissa.raw;
    }
    __syncthreads();
    return -std::log1p(-block_reduce(leaked, Add{}, shared_memory()));
  }

 private:
  struct MergeRivals {
    OAR_DEVICE Rivals operator()(Rivals a, const Rivals& b) const {
      a.rest += b.rest;
      a.add(b.first);
      a.add(b.second);
      return a;
    }
  };

  static OAR_DEVICE int number() { return static_cast<int>(blockIdx.x); }
  static OAR_DEVICE int own() { return static_cast<int>(threadIdx.x); }
  static OAR_DEVICE int threads() { return static_cast<int>(blockDim.x); }

  OAR_DEVICE int segments() const {
    return (frames_ + tables_.segment_length - 1) / tables_.segment_length;
  }
  OAR_DEVICE int first_of(int segment) const { return segment * tables_.segment_length; }
  OAR_DEVICE int length_of(int segment) const {
    return lesser(tables_.segment_length, frames_ - first_of(segment));
  }

  template <class T>
  OAR_DEVICE T* row(T* table, int i) const {
    return table + i * problem_.columns + first_column_;
  }
  OAR_DEVICE const Column& column(int j) const { return row(problem_.column_table, 0)[j]; }
  OAR_DEVICE const Frame& frame(int t) const { return problem_.frame(t, number()); }

  OAR_DEVICE Weight label_of(const Cell* cells, int j) const {
    return j >= 0 && j < labels_ ? cells[j].label : Weight::zero();
  }

  static OAR_DEVICE Weight kept(int t, Weight weight) {
    return t % kFramesPerNormalisation == 0 ? weight.normalised() : weight;
  }

  // Puts all the weight on one blank.
  OAR_DEVICE void start(Cell* cells, int blank) const {
    for (int j = own(); j <= labels_; j += threads()) {
      cells[j] = {j == blank ? Weight::one() : Weight::zero(), Weight::zero()};
    }
    __syncthreads();
  }

  // Fills the tables of emissions and of alpha.
  OAR_DEVICE void run_segment(int s) const {
    for (int i = 0; i < length_of(s); ++i) {
      const int t = first_of(s) + i;
      for (int j = own(); j <= labels_; j += threads()) {
        row(tables_.emissions, i)[j] =
            emission(problem_, t, number(), column(j).id, frame(t).offset);
      }
    }
    __syncthreads();
    for (int i = 0; i < length_of(s); ++i) {
      const int t = first_of(s) + i;
      const Cell* from = i == 0 ? row(tables_.checkpoints, s) : row(tables_.segment, i - 1);
      const Weight* emissions = row(tables_.emissions, i);
      for (int j = own(); j <= labels_; j += threads()) {
        const Cell next = arrivals(label_of(from, j - 1), from[j].blank, label_of(from, j),
                                   Mask<double>{column(j).is_repeat});
        row(tables_.segment, i)[j] = {
            kept(t, next.blank * emissions[labels_]),
            j < labels_ ? kept(t, next.label * emissions[j]) : Weight::zero()};
      }
      __syncthreads();
    }
  }

  // Takes beta times the emissions back to frame t, which is the segment's i-th. That frame's alpha
  // becomes the weight that passes through each cell.
  OAR_DEVICE void step_backward(int t, int i) const {
    const Cell* from = row(tables_.sweeping, (t + 1) % 2);
    Cell* to = row(tables_.sweeping, t % 2);
    Cell* through = row(tables_.segment, i);
    const Weight* emissions = row(tables_.emissions, i);
    for (int j = own(); j <= labels_; j += threads()) {
      const Cell next = arrivals(label_of(from, j), from[j].blank, label_of(from, j - 1),
                                 Mask<double>{column(j).is_repeat});
      to[j].blank = kept(t, next.blank * emissions[labels_]);
      through[j].blank = through[j].blank * next.blank;
      if (j == 0) continue;
      to[j - 1].label = kept(t, next.label * emissions[j - 1]);
      through[j - 1].label = through[j - 1].label * next.label;
    }
    __syncthreads();
  }

  // For one warp. cpu/ctc/sequence-inl.h explains the steps.
  OAR_DEVICE void write_own_gradient(int t, int i, double upstream) const {
    const Cell* through = row(tables_.segment, i);
    const int lane = own() % kWarpSize;
    Real<double> highest = -kInfinity;
    for (int j = lane; j <= labels_; j += kWarpSize) {
      highest = Max{}(highest, Max{}(through[j].blank.exponent, through[j].label.exponent));
    }
    const Real<double> origin = finite_origin(warp_reduce(highest, Max{}));
    double blanks = 0;
    double labels = 0;
    for (int j = lane; j <= labels_; j += kWarpSize) {
      blanks += through[j].blank.relative_to(origin).raw;
      labels += through[j].label.relative_to(origin).raw;
    }
    blanks = warp_reduce(blanks, Add{});
    const double to_occupancy = 1 / (blanks + warp_reduce(labels, Add{}));

    const auto write = [&](int k, double slope) {
      store(problem_.gradient, offset_of(problem_.gradient, t, number(), k), slope * upstream);
    };
    int likeliest = -1;
    double other_slopes = 0;
    for (int j = lane; j <= labels_; j += kWarpSize) {
      if (!column(j).is_first_of_class) continue;
      const double probability =
          plain(row(tables_.emissions, i)[j]) * frame(t).stats.to_probability;
      if (probability > kLikelyProbability) {
        likeliest = column(j).id;
        continue;
      }
      double weight = j == labels_ ? blanks : 0;
      for (int same = j; same >= 0; same = column(same).next_of_class) {
        weight += through[same].label.relative_to(origin).raw;
      }
      const double slope = probability - weight * to_occupancy;
      write(column(j).id, slope);
      other_slopes += slope;
    }
    other_slopes = warp_reduce(other_slopes, Add{}) + frame(t).stats.other_probability;
    if (likeliest >= 0) write(likeliest, 0 - other_slopes);
  }

  const Problem& problem_;
  const Tables& tables_;
  int64_t first_column_;
  int frames_;
  int labels_;
};

__global__ void __launch_bounds__(kMostThreads, 1)
    sweep_lattice(const __grid_constant__ Problem problem, const __grid_constant__ Tables tables) {
  const int64_t n = blockIdx.x;
  Sequence& sequence = problem.sequences[n];
  const Lattice lattice(problem, tables, sequence);
  double loss = sequence.state == State::kInvalid ? kNaN : kInfinity;
  if (sequence.state == State::kReady) loss = lattice.sweep_forward();
  if (problem.has_logits && problem.loss && is_confident(loss, problem.is_float64())) {
    loss = lattice.confident_loss();
  }
  const Outcome outcome = Outcome::of(loss, sequence.upstream, problem.options.zero_infinity != 0,
                                      problem.is_float64());
  if (problem.gradient && outcome.has_gradient) lattice.sweep_backward(sequence.upstream);
  if (threadIdx.x != 0) return;
  sequence.outcome = outcome;
  if (problem.is_reduced()) {
    problem.terms[n] = outcome.loss / (problem.is_mean() ? greater(sequence.labels, 1) : 1);
  } else if (problem.loss) {
    store(problem.loss, n * problem.loss.strides[0], outcome.loss);
  }
}

}  // namespace

void sweep_lattices(Call& call, const Problem& problem) {
  const int length = static_cast<int>(std::sqrt(problem.frames)) + 1;
  const Tables tables = {
      length, call.reserve<Cell>((ceil_div(problem.frames, length) + 1) * problem.columns),
      call.reserve<Cell>(length * problem.columns), call.reserve<Cell>(2 * problem.columns),
      call.reserve<Weight>(length * problem.columns)};
  const int threads = threads_for(problem.most_columns(), kMostThreads);
  call.launch(sweep_lattice, {problem.batch, threads, block_scratch_bytes<Rivals>(threads)},
              problem, tables);
}

}  // namespace oar::cuda::ctc
