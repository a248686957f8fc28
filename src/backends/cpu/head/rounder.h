// What the backward pass needs besides its two products, when those are in bfloat16.
//
// The products round the logits' gradient. A token's gradient at its label is as large as all of
// its others together, and under a mean it is nearly the same number for every token. Rounding it
// would bias the whole result. So it is left out of the products, and its terms are added in
// float32.
//
// A token's exact gradient also sums to 0 over the classes, so whatever the weight's rows have in
// common cancels from the input's gradient. Its rounded gradient does not, least of all under a
// nearly uniform softmax, whose errors share a sign. So a second, small product gives the sum of
// each slab's errors back to a few of its classes, in proportion to their gradients' sizes. An
// average of rows keeps what they have in common and little else, which one row would not, and a
// masked class gets nothing. If all of those classes are masked, the label's row takes their place.
#pragma once

#include "backends/cpu/head/scratch.h"

namespace oar::cpu::head {

class Rounder {
 public:
  Rounder(const Operands& operands, const Engine& engine, const Scratch& scratch)
      : operands_(operands), engine_(engine), scratch_(scratch) {}

  // Packs the hidden state of one of the chunk's tokens. Call it for all of them.
  void pack_input(std::span<const Token> chunk, int64_t column) const;

  // Of a matrix with a row for each class of a slab, the rows that the corrections belong to.
  static MatrixView corrected_rows(const MatrixView& slab);

  // Takes the labels' elements out of a slab's gradient, and packs the rest and its corrections as
  // right factors.
  void pack_gradient(const Slab& slab, int64_t column, std::span<const Token> tokens) const;

  // Adds the terms of the chunk's labels that lie in a slab to that slab's sums.
  void add_labels(const oar_executor& executor, std::span<const Token> tokens, int64_t first_class,
                  const MatrixView& weight_sums, const MatrixView& bias_sums) const;

  // Adds the labels' terms to the sums of some tokens of one strip, from this column of the chunk
  // on, and writes their `rows` of the input's gradient.
  void write_input_gradients(std::span<const Token> chunk, int64_t column,
                             const MatrixView& rows) const;

 private:
  void pack_strip(const MatrixView& from, const MatrixView& packed, int64_t column) const;
  void pack_corrections(const MatrixView& gradient, int64_t column, bool first_slab) const;
  float& label_gradient(int64_t column) const;
  float& residual(int64_t column) const;
  void add_rounded(double factor, const MatrixView& row, const MatrixView& sum) const;

  const Operands& operands_;
  const Engine& engine_;
  const Scratch& scratch_;
};

}  // namespace oar::cpu::head
