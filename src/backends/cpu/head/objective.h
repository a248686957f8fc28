// What sets the head's ops apart, a token at a time. An objective here reads an op's operands and
// writes its results; formulas/rows/objectives.inc has the maths. One serves an op and its _grad
// op.
#pragma once

#include "backends/cpu/head/engine.h"
#include "runtime/backend.h"

namespace oar::cpu::head {

struct Sampling {
  double threshold = 0;  // 0: the gradients are exact
  int64_t seed = 0;
};

// Making one reads no tensor's data, so that a call can be sized without any.
class Objective {
 public:
  virtual ~Objective() = default;

  virtual bool keeps(int64_t position) const = 0;
  // Comes first, once labels are known to be in range.
  virtual void prepare(int64_t /*kept_tokens*/) {}
  // Writes the results of a token that is not kept.
  virtual void skip(int64_t position) const = 0;

  // These three run in this order for each kept token, on any thread.
  virtual void pick(Token& token) const = 0;
  // Writes the token's results or sets its loss. Left out where saved statistics replace measuring.
  virtual void score(Token& token) const = 0;
  virtual void set_slope(Token& token) const = 0;

  // For a teacher without hidden states: writes its logits into a column that starts as -inf.
  virtual void write_teacher(const Token& /*token*/, int64_t /*first_class*/,
                             const MatrixView& /*column*/) const {}

  // Comes last, with the sum of the tokens' losses.
  virtual void finish(double /*sum*/) const {}

  Reading reading;
  Sampling sampling;
  int64_t picks = 0;  // for each token
  int64_t scratch_bytes = 0;
  bool allows_bfloat16 = false;
};

// The algorithm with one objective.
struct Op {
  void (*run)(const KernelCall&, const Engine&);
  size_t (*workspace_bytes)(const Arguments&, const Engine&);
};

extern const Op kLinearCrossEntropy;
extern const Op kTokenScores;
extern const Op kTokenStatistics;
extern const Op kLinearKlDiv;

}  // namespace oar::cpu::head
