// What the kernels that give each token a warp share. Theirs is little work, so it is in float64
// whatever the compute type.
#pragma once

#include "backends/cuda/head/warps.cuh"

namespace oar::cuda::head {

OAR_DEVICE TeamMember warp() { return {lane_number(), kWarpSize, nullptr}; }

// Merges the statistics that read(0), read(1) and so on give for a token's segments.
template <class Read>
OAR_DEVICE SoftmaxStats<double> merge_segments(const Scratch& scratch, Read read) {
  const auto widened = [&](int64_t i) {
    SoftmaxStats<double> part = convert<double>(read(i));
    part.argmax += static_cast<double>(i * kSegmentClasses);
    return part;
  };
  return merge<double>(scratch.segments, widened, warp());
}

// One of the student's logits, with the same bits as in the sweeps. `row` is in the chunk.
template <class T>
OAR_DEVICE double logit_at(const Scratch& scratch, const Transform<T>& transform, int64_t row,
                           int64_t index) {
  Real<T> z[1] = {scratch.student.logits.row<T>(row)[index]};
  if (scratch.bias.columns != 0) z[0] = z[0] + scratch.bias.row<T>(0)[index];
  transform.apply(z);
  return z[0].raw;
}

OAR_DEVICE double load_or(const View& view, const Position& token, double if_absent) {
  return view ? load_float<double>(view, view.offset(token)) : if_absent;
}

OAR_DEVICE void store_if_wanted(const View& view, const Position& token, double value) {
  if (view) store(view, view.offset(token), value);
}

// What any op may give for a token. These start as an ignored token's.
struct Results {
  Normaliser<double> softmax;
  double loss = 0;  // or logprob
  double entropy = 0;
  int argmax = -1;

  OAR_DEVICE void take(const Problem& problem, const SoftmaxStats<double>& stats) {
    softmax = stats.normaliser();
    if (problem.needs_entropy() && problem.classes > 0) entropy = stats.entropy();
    if (problem.argmax && !std::isnan(softmax.log_sum)) argmax = static_cast<int>(stats.argmax);
  }

  // For a token with a class that is out of range.
  OAR_DEVICE void spoil() { *this = {{kNaN, kNaN}, kNaN, kNaN, -1}; }

  // One lane calls this.
  template <class T>
  OAR_DEVICE void write(const Problem& problem, const Scratch& scratch, int64_t row,
                        const Position& token) const {
    scratch.losses[row] = loss;
    if (row == 0) scratch.totals->peak = 0;
    if (problem.reduction == OAR_REDUCTION_NONE) store_if_wanted(problem.loss, token, loss);
    store_if_wanted(problem.entropy, token, entropy);
    if (problem.argmax) {
      reinterpret_cast<int64_t*>(problem.argmax.data)[problem.argmax.offset(token)] = argmax;
    }
    if (!problem.stats) return;
    T* stats = reinterpret_cast<T*>(problem.stats.data) + problem.stats.offset(token);
    stats[0] = static_cast<T>(softmax.max);
    stats[problem.stats.axis_stride] = static_cast<T>(softmax.log_sum);
  }
};

// The base of a class whose run() makes one token's results, with a warp.
class TokenScorer {
 public:
  OAR_DEVICE TokenScorer(const Problem& problem, const Scratch& scratch, const Faults& faults,
                         int64_t first, int64_t row)
      : p_(problem),
        scratch_(scratch),
        faults_(faults),
        row_(row),
        position_(problem.tokens.locate(first + row)) {}

 protected:
  // Reports a label that is out of range, and returns whether it is a class.
  OAR_DEVICE bool check_label(int64_t label) const {
    if (is_class(p_, label)) return true;
    if (lane_number() == 0) {
      report_class(faults_, p_.class_operand, p_.labels.offset(position_), label, p_.classes);
    }
    return false;
  }

  OAR_DEVICE double given(const View& view, double if_absent) const {
    return load_or(view, position_, if_absent);
  }

  const Problem& p_;
  const Scratch& scratch_;
  const Faults& faults_;
  int64_t row_;  // in the chunk
  Position position_;
  Results results_;
};

template <template <class> class Scorer, class T>
__global__ void __launch_bounds__(kThreads, 1)
    score_tokens(const __grid_constant__ Problem problem, const __grid_constant__ Scratch scratch,
                 Transform<T> transform, Faults faults, int64_t first, int64_t count) {
  const int64_t row = warp_number();
  if (row >= count) return;
  Scorer<T>({problem, scratch, faults, first, row}, transform).run();
}

template <template <class> class Scorer, class T>
void run_scorer(const Call& call, const Problem& problem, const Scratch& scratch,
                const Chunk& chunk) {
  call.launch(score_tokens<Scorer, T>, grid_of(chunk.count), problem, scratch,
              Transform<T>(problem), call.faults(), chunk.first, chunk.count);
}

}  // namespace oar::cuda::head
