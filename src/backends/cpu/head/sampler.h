// The sampled backward pass of linear_cross_entropy, in place of the two dense products.
// The notes of that op in src/ops/declarations/head.py give the estimator.
#pragma once

#include "backends/cpu/head/scratch.h"

namespace oar::cpu::head {

class Sampler {
 public:
  // `kept` tokens, which `objective` has been prepared for.
  Sampler(const oar_executor& executor, const Operands& operands, const Objective& objective,
          const Engine& engine, const Scratch& scratch, int64_t kept);

  // How to differentiate the logits: without what is added exactly here.
  const Reading& reading() const { return reading_; }

  // Once its slopes are set.
  void begin_chunk(std::span<Token> tokens);
  // `gradient` has a row for each class of a slab, and is left sparse. The last chunk completes the
  // slab's rows of the sums for the weight and the bias.
  void add_slab(const MatrixView& gradient, int64_t first_class, const MatrixView& weight_sums,
                bool first_chunk, bool last_chunk) const;
  // Completes the chunk's rows of the sums for the input.
  void end_chunk() const;

 private:
  void find_mean_input(const Objective& objective, int64_t kept) const;
  void sum_weight_rows() const;
  void find_common_row() const;
  void finish_class(int64_t index, const MatrixView& weight_sum) const;
  double class_weight(int64_t index) const;
  void zero(const MatrixView& rows) const;

  const oar_executor& executor_;
  const Operands& operands_;
  const Engine& engine_;
  const Scratch& scratch_;
  const Sampling sampling_;
  Reading reading_;
  double spread_ = 0;           // smoothing's target weight for each class, times the logit scale
  double spread_upstream_ = 0;  // its sum over the tokens so far, times their upstream
  const MatrixView mean_input_;
  const MatrixView spread_input_;   // the inputs' sum, with those same factors
  const MatrixView spread_weight_;  // the sum of the weight's rows, times their class weights
  const MatrixView common_row_;     // what the weight's rows have in common
  std::span<const Token> tokens_;
};

}  // namespace oar::cpu::head
