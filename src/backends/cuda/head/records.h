// What the head's kernels leave for each other in the workspace. T is the compute type.
#pragma once

#include "backends/cuda/head/products.h"
#include "backends/cuda/primitives/sum.h"

namespace oar::cuda::head {

// A warp holds one segment of a token's logits in its registers.
inline constexpr int kLaneClasses = 16;
inline constexpr int kSegmentClasses = kLaneClasses * kWarpSize;

// The room for a segment's record and for a token's, in numbers of the compute type. The larger
// sizes are for divergence.cu and statistics.cu. Only device code can include the definitions.
inline constexpr int kSegmentNumbers = 8;
inline constexpr int kLargeSegmentNumbers = 20;
inline constexpr int kTokenNumbers = 16;

template <class Record, class T, int kNumbers>
OAR_HOST_DEVICE Record* records_at(void* memory) {
  static_assert(sizeof(Record) <= kNumbers * sizeof(T));
  return static_cast<Record*>(memory);
}

// A token's Normaliser, and its Slope times the logit scale. A logit's gradient is then
//   p (of_p + of_log_p log p) - of_target a.
template <class T>
struct alignas(16) Token {
  T max;
  T log_sum;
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

// One for the whole call.
struct Totals {
  Denominator denominator;
  Denominator z_denominator;
  double smoothed_weights;  // the sum of smoothing's target weights over the classes
  Compensated loss;
  unsigned peak;  // the bits of the chunk's largest finite gradient, as a float
};

}  // namespace oar::cuda::head
