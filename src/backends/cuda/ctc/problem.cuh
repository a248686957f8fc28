// A call of a CTC op, as its kernels see it. formulas/ctc has the maths.
#pragma once

#include <oarlock/ctc_options.h>

#include "backends/cuda/primitives/element.cuh"
#include "backends/cuda/primitives/reduce.cuh"
#include "backends/cuda/runtime/call.h"

namespace oar::cuda::ctc {

#include "formulas/ctc/lattice.inc"
// This needs the one above.
#include "formulas/ctc/frames.inc"

using Weight = Scaled<Real<double>>;
using Cell = BlankAndLabel<Real<double>>;

enum class State : int32_t { kReady, kTooFewFrames, kInvalid };

struct Sequence {
  int frames;
  int labels;
  State state;
  // It has labels + 1 columns of each table from this one on. The last stands for the blank.
  int64_t first_column;
  double upstream;  // the gradient of its own loss
  Outcome outcome;
};

struct Column {
  int id;             // its class
  int next_of_class;  // the next column that has the same, or -1
  bool is_first_of_class;
  bool is_repeat;  // of the column just before
};

struct Frame {
  double offset;
  FrameStats stats;
  // A logit's probability is exp(logit - max) * to_softmax.
  double max;
  double to_softmax;
};

struct Problem {
  // Here a view's strides are those of the tensor's own dimensions.
  View scores;
  View targets;
  View input_lengths;
  View target_lengths;
  View upstream;
  View loss;
  View gradient;
  oar_ctc_loss_options options;
  int first_input;  // the number of the scores among the op's operands
  bool has_logits;
  bool is_padded;
  int frames;
  int batch;
  int classes;
  int64_t label_room;  // the targets' last size
  int64_t columns;     // of all sequences together

  // In the workspace.
  int64_t* earlier_labels;  // for each sequence, if the targets are concatenated
  Sequence* sequences;
  Column* column_table;
  bool* is_own;        // [batch, classes]
  Frame* frame_table;  // [batch, frames]
  double* terms;       // of the reduced loss

  OAR_HOST_DEVICE bool is_float64() const { return scores.dtype == DType::kF64; }
  OAR_HOST_DEVICE bool is_reduced() const { return options.reduction != OAR_REDUCTION_NONE; }
  OAR_HOST_DEVICE bool is_mean() const { return options.reduction == OAR_REDUCTION_MEAN; }
  // With more labels than frames a sequence needs no columns.
  OAR_HOST_DEVICE int64_t most_columns() const { return lesser<int64_t>(label_room, frames) + 1; }

  OAR_DEVICE Frame& frame(int t, int n) const { return frame_table[int64_t{n} * frames + t]; }
};

OAR_DEVICE int64_t offset_of(const View& view, int t, int n, int k) {
  return t * view.strides[0] + n * view.strides[1] + k * view.strides[2];
}

OAR_DEVICE Weight emission(const Problem& problem, int t, int n, int k, double offset) {
  const auto score = load_float<double>(problem.scores, offset_of(problem.scores, t, n, k));
  return scaled_exp(Real<double>(score - offset));
}

OAR_DEVICE double plain(Weight weight) { return weight.relative_to(0).raw; }

// The steps of a call, in their order.
void read_sequences(Call& call, const Problem& problem);
void measure_frames(Call& call, const Problem& problem);
void sweep_lattices(Call& call, const Problem& problem);
void write_other_classes(Call& call, const Problem& problem);

}  // namespace oar::cuda::ctc
