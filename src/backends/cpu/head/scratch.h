// How many tokens a chunk holds, and where its matrices lie in the workspace.
#pragma once

#include "backends/cpu/head/objective.h"
#include "backends/cpu/head/operands.h"

namespace oar::cpu::head {

// The classes that are worked on together. A chunk's logits for them fit the last-level cache.
inline constexpr int64_t kSlabClasses = 3072;
// The classes that one task samples. Their sums for the weight stay in the second-level cache while
// a chunk's strips pass.
inline constexpr int64_t kBlockClasses = 96;
// The evenly spaced classes of a slab that take back what rounding took from its gradient.
inline constexpr int64_t kCorrectedClasses = 32;

// A matrix that the call does not need has no columns.
struct Scratch {
  // Whether the softmax statistics must be computed. False if the caller saved them in the forward
  // pass, unless the objective needs more than they hold.
  bool measures = true;
  // Whether a chunk's logits for all classes are kept for a later pass. If not, there is room
  // for one slab, which the next overwrites.
  bool keeps_logits = false;
  // Whether the backward products are sampled. Their factors and sums then have dense rows.
  bool samples = false;
  // Whether the backward products are in bfloat16, and so round the logits' gradient.
  bool rounds = false;
  int64_t capacity = 0;  // in tokens: a whole number of strips
  size_t bytes = 0;

  // The formats of the products that make the student's logits, the teacher's, and the gradients.
  const matmul::Format* student_format = nullptr;
  const matmul::Format* teacher_format = nullptr;
  const matmul::Format* gradient_format = nullptr;

  Token* tokens = nullptr;
  Pick* picks = nullptr;
  // These have a column for each token.
  MatrixView inputs;
  MatrixView teacher_inputs;
  MatrixView products;
  MatrixView teacher_logits;
  MatrixView input_gradients;  // when sampling, a row for each token instead
  // These have a row for each token. They are the right factors of the products that give
  // `weight_sums` and `bias_sums`.
  MatrixView input_rows;
  MatrixView ones;
  // When rounding: a slab's gradient and its corrections as right factors, and each token's
  // gradient at its label.
  MatrixView packed_gradient;
  MatrixView packed_corrections;
  MatrixView label_gradients;
  // Where the gradients are summed over chunks. These are the outputs themselves, if those are
  // dense and of the compute type. Otherwise they are in the workspace, and if there is only one
  // chunk, `weight_sums` needs just one slab's rows.
  MatrixView weight_sums;
  MatrixView bias_sums;
  // A 16-bit weight gradient is not written until the last chunk. Until then its memory holds the
  // float32 sums of some slabs, starting with the second, and `weight_sums` leaves those out.
  MatrixView sums_in_gradient;
  // For sampling: each class's gradient over all tokens, and four rows for the terms of rank one.
  MatrixView class_sums;
  MatrixView exact_rows;
  // The sum of a token's exact terms less that of its sampled ones, in a column for each token.
  // Each block of a slab adds to a row of its own, so that threads share no sum. When rounding, one
  // row holds the rounding errors that no correction has taken back.
  MatrixView residuals;
};

// Pass a null `workspace` to get only the sizes. Throws Error if they overflow.
Scratch plan_scratch(const Operands& operands, const Objective& objective, const Engine& engine,
                     std::byte* workspace);

}  // namespace oar::cpu::head
