// A call of any of the head's ops, or of its _grad op, in one form. docs/ops.md defines the terms.
#pragma once

#include "backends/cuda/head/matrix.h"
#include "backends/cuda/runtime/call.h"

namespace oar::cuda::head {

struct Problem {
  enum class Kind : uint8_t { kCrossEntropy, kScores, kStatistics, kKlDiv };

  Kind kind;
  DType compute;
  int64_t classes;

  // These go by token. The axis is a token's own dimension, or for stats the first.
  Loop tokens;
  View input;
  View teacher_input;
  View labels;
  View mask;
  View top_logprobs;
  View top_indices;
  View upstream;
  View entropy_upstream;
  View saved_stats;
  View loss;  // or logprob
  View entropy;
  View argmax;
  View stats;
  View grad_input;
  View candidates;
  View support;
  View mean_logit;
  View log_sum_squares;
  View candidate_logprobs;
  View mean_upstream;
  View squares_upstream;
  View candidates_upstream;

  // These have a row for each class.
  Matrix weight;
  Matrix teacher_weight;
  Matrix bias;
  Matrix teacher_bias;
  Matrix class_weights;
  Matrix grad_weight;
  Matrix grad_bias;

  View divisor;
  int64_t top_k;
  int64_t candidate_count;
  int64_t support_count;
  // The operands' numbers, for a fault. The first is that of `labels` or `top_indices`.
  int class_operand;
  int candidates_operand;
  int support_operand;

  int64_t ignore_index;
  int64_t reduction;
  double smoothing;
  // These four are divided by any temperature.
  double scale;
  double softcap;
  double teacher_scale;
  double teacher_softcap;
  double beta;
  double z_loss;
  double fixed_divisor;
  int64_t scratch_bytes;

  bool wants_gradients() const {
    return grad_input || !grad_weight.is_empty() || !grad_bias.is_empty();
  }
  // Whether the call takes the kernels of divergence.cu, or those of statistics.cu.
  bool has_dense_teacher() const {
    return classes > 0 && (teacher_input || (beta != 0 && top_k > 0));
  }
  bool has_further_statistics() const {
    return candidates || support || mean_logit || mean_upstream || needs_squares();
  }
  OAR_HOST_DEVICE bool needs_squares() const { return log_sum_squares || squares_upstream; }
  OAR_HOST_DEVICE bool needs_entropy() const { return entropy || entropy_upstream; }
  // If not, the saved statistics say all that is needed of a token's logits.
  OAR_HOST_DEVICE bool measures() const { return !saved_stats || needs_entropy(); }
  // The target weight that smoothing gives each class, before its weight.
  OAR_HOST_DEVICE double spread() const {
    return smoothing / static_cast<double>(greater<int64_t>(classes, 1));
  }
};

// Throws OAR_UNSUPPORTED for tokens that no loop describes, or sizes that cuBLAS cannot count.
Problem read_problem(const Call& call, Problem::Kind kind, bool backward);

}  // namespace oar::cuda::head
