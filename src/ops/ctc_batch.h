// The sequences of a CTC call, as its lengths and targets lay them out in host memory.
#pragma once

#include <oarlock/ctc_options.h>

#include "ops/arguments.h"
#include "ops/ctc.h"

namespace oar::ctc {

inline bool is_ctc_op(const OpDecl& op) { return op.inputs.back().domain == Domain::kLabelCount; }

// The operands of any of the four ops. Only `sequence` and `label` read their data.
class Batch {
 public:
  struct Sequence {
    int64_t number;
    int64_t frames;
    int64_t labels;
    int64_t earlier_labels;  // those of all sequences before it
  };

  explicit Batch(const Arguments& arguments);

  int64_t frames() const { return scores.shape[0]; }
  int64_t size() const { return scores.shape[1]; }
  int64_t classes() const { return scores.shape[2]; }
  bool is_padded() const { return targets.rank() == 2; }
  // The most labels that one sequence can have.
  int64_t label_room() const { return targets.shape[targets.rank() - 1]; }

  Sequence sequence(int64_t number, int64_t earlier_labels) const;
  int64_t label(const Sequence& sequence, int64_t i) const;

  const Tensor& scores;  // the logits or the log-probabilities
  const Tensor& targets;
  const Tensor& input_lengths;
  const Tensor& target_lengths;
  // These three are null where the call lacks them.
  const Tensor* upstream;
  const Tensor* loss;
  const Tensor* gradient;
  oar_ctc_loss_options options;
  bool has_logits;
};

// Throws Error for the first bad length or label, and names its sequence.
void check_sequences(const Arguments& arguments);

// In place of a sequence's number, when the fault is in the sum of all the target lengths.
inline constexpr int64_t kAllSequences = -1;

// The complaint about such a value. `limit` is the number of classes for a label, for a length the
// most that it may be, and for a sum the number of concatenated labels.
std::string bad_value_message(const OperandDecl& input, int64_t limit, int64_t value,
                              int64_t sequence);

}  // namespace oar::ctc
