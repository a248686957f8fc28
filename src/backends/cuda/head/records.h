// What the head's kernels leave for each other in the workspace. T is the compute type.
#pragma once

#include "backends/cuda/head/products.h"

namespace oar::cuda::head {

// A warp holds one segment of a token's logits in its registers.
inline constexpr int kLaneClasses = 16;
inline constexpr int kSegmentClasses = kLaneClasses * kWarpSize;

// Of some logits z. No sum has negative terms, so nothing cancels.
template <class T>
struct Summary {
  T max;
  // Together the sum of exp(z - max). Apart, a confident token's tiny loss is not rounded away.
  T maxima;
  T others;
  T gaps;  // the sum of exp(z - max) (max - z)
};

template <class T>
struct alignas(16) Segment {
  Summary<T> student;
  Summary<T> teacher;
  // For a target that weights every class: label smoothing, or a teacher's exp(z - max).
  T target_weights;
  T weighted_gaps;  // the sum of target weight (max - z), for the student's z
  int32_t argmax;
};

// The gradient of a token's transformed logit, times the scale, is
//   p (of_p + of_log_p log p) - of_target target_weight.
template <class T>
struct alignas(16) Token {
  T max;
  T log_sum;
  T teacher_max;
  T teacher_log_sum;
  T of_p;
  T of_log_p;
  T of_target;
  T at_label;     // in place of the formula, which would cancel there
  int32_t label;  // -1 if there is none
  bool kept;
  // A top k's target weight is exp((logprob - top_max) / temperature) / top_total.
  double top_max;
  double top_total;
};

// A sum whose error does not grow with its length.
struct Total {
  double value;
  double lost;
};

// One for the whole call.
struct Totals {
  double divisor;
  double smoothed_weights;  // the sum of smoothing's target weights over the classes
  Total loss;
  unsigned peak;  // the bits of the chunk's largest finite gradient, as a float
  Factors factors;
};

}  // namespace oar::cuda::head
