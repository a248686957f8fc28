// What the backward pass needs besides its two products, when those are in bfloat16.
//
// The products round the logits' gradient. A token's gradient at its label is as large as all of
// its others together, and under a mean it is nearly the same number for every token. Rounding it
// would bias the whole result, and would let through whatever the weight's rows have in common,
// which otherwise cancels. So it is left out of the products, and its terms are added in float32.
#pragma once

#include "backends/cpu/head/scratch.h"

namespace oar::cpu::head {

class Rounder {
 public:
  Rounder(const Operands& operands, const Engine& engine, const Scratch& scratch)
      : operands_(operands), engine_(engine), scratch_(scratch) {}

  // Packs the hidden state of one of the chunk's tokens. Call it for all of them.
  void pack_input(std::span<const Token> chunk, int64_t column) const;

  // Takes the labels' elements out of a slab's gradient, and packs the rest as a right factor.
  void pack_gradient(const Slab& slab, int64_t column, std::span<const Token> tokens) const;

  // Adds the terms of the chunk's labels that lie in a slab to that slab's sums.
  void add_labels(const oar_executor& executor, std::span<const Token> tokens, int64_t first_class,
                  const MatrixView& weight_sums, const MatrixView& bias_sums) const;

  // Adds the labels' terms to the sums of some tokens of one strip, from this column of the chunk
  // on, and writes their `rows` of the input's gradient.
  void write_input_gradients(std::span<const Token> chunk, int64_t column,
                             const MatrixView& rows) const;

 private:
  float& label_gradient(int64_t column) const;
  void add_rounded(double factor, const MatrixView& row, const MatrixView& sum) const;

  const Operands& operands_;
  const Engine& engine_;
  const Scratch& scratch_;
};

}  // namespace oar::cpu::head
