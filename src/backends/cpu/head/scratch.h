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

// A matrix that the call does not need has no columns.
struct Scratch {
  // False where saved statistics serve. They lack the entropy.
  bool measures = true;
  // Whether all of a chunk's logits wait for the gradient, or each slab takes the place of the
  // last.
  bool keeps_logits = false;
  // Whether the backward products are sampled. Their factors and sums then have dense rows.
  bool samples = false;
  int64_t capacity = 0;  // in tokens: a whole number of strips
  size_t bytes = 0;

  Token* tokens = nullptr;
  Pick* picks = nullptr;
  // These have a column for each token.
  MatrixView inputs;
  MatrixView teacher_inputs;
  MatrixView products;
  MatrixView teacher_logits;
  MatrixView input_gradients;  // or when sampling, a row
  // These have a row for each token, and are the right factors of the next two.
  MatrixView input_rows;
  MatrixView ones;
  // Where gradients are summed over chunks: the outputs, if a product can write to them. With a
  // single chunk, the weight's needs only the rows of one slab.
  MatrixView weight_sums;
  MatrixView bias_sums;
  // Until the last chunk, a 16-bit gradient's own memory is free. The sums of some slabs, from the
  // second on, lodge there, and `weight_sums` leaves those out.
  MatrixView lodged_sums;
  // For sampling: each class's gradient over all tokens, and four rows for the terms of rank one.
  MatrixView class_sums;
  MatrixView exact_rows;
  // The sum of a token's exact terms less that of its sampled ones, in a column for each token.
  // Each block of a slab adds to a row of its own, so that threads share no sum.
  MatrixView residuals;
};

// `workspace` may be null, to learn the sizes alone. Throws Error if they overflow.
Scratch plan_scratch(const Operands& operands, const Objective& objective, const Engine& engine,
                     std::byte* workspace);

}  // namespace oar::cpu::head
