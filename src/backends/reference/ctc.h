#pragma once

#include "backends/reference/real.h"
#include "ops/ctc_batch.h"

namespace oar::reference {

// One sequence of a CTC call, by the textbook recursion on logarithms.
struct CtcSequence {
  CtcSequence(const ctc::Batch& batch, const ctc::Batch::Sequence& sequence);

  // The gradient of `loss`, if that is finite.
  Row slopes(int64_t frame) const;

  std::vector<int64_t> states;  // their classes: blank, label, blank, ... label, blank
  Real loss = kInfinity;
  // The loss is the frames' offsets, less the log of the paths' total weight without them.
  Row offsets;
  Real log_total = -kInfinity;
  // These have a row of classes for each frame. Only logits have probabilities.
  std::vector<Row> probabilities;
  std::vector<Row> occupancies;
};

// Every sequence of the call.
std::vector<ctc::Batch::Sequence> sequences_of(const ctc::Batch& batch);

// What the reduction multiplies a sequence's loss by.
Real weight_in_reduction(const ctc::Batch& batch, const ctc::Batch::Sequence& sequence);

// The gradient of a sequence's own loss.
Real upstream_of(const ctc::Batch& batch, const ctc::Batch::Sequence& sequence);

}  // namespace oar::reference
