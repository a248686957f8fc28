// The shapes and checks of the CTC ops.
#include "ops/ctc_batch.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "ops/table.h"

namespace oar {
namespace ctc {
namespace {

int64_t integer_at(const Tensor& tensor, int64_t offset) {
  return load_integer(tensor.data + offset * size_of(tensor.dtype), tensor.dtype);
}

// It stops at the largest integer instead of overflowing.
int64_t sum_of_target_lengths(const Batch& batch) {
  int64_t sum = 0;
  for (int64_t n = 0; n < batch.size(); ++n) {
    sum += std::clamp<int64_t>(batch.sequence(n, 0).labels, 0, INT64_MAX - sum);
  }
  return sum;
}

}  // namespace

// A gradient op has the forward op's inputs one place later, after its upstream gradient.
Batch::Batch(const Arguments& arguments)
    : scores(arguments.primary()),
      targets(arguments[arguments.op.primary + Forward::kTargets]),
      input_lengths(arguments[arguments.op.primary + Forward::kInputLengths]),
      target_lengths(arguments[arguments.op.primary + Forward::kTargetLengths]),
      upstream(arguments.input(Role::kUpstream)),
      loss(arguments.output(Role::kLoss)),
      gradient(arguments.output(arguments.op.outputs.back().role)),
      options(arguments.options<oar_ctc_loss_options>()),
      has_logits(arguments.input(Role::kLogits) != nullptr) {}

Batch::Sequence Batch::sequence(int64_t number, int64_t earlier_labels) const {
  return {number, integer_at(input_lengths, number * input_lengths.strides[0]),
          integer_at(target_lengths, number * target_lengths.strides[0]), earlier_labels};
}

int64_t Batch::label(const Sequence& sequence, int64_t i) const {
  return integer_at(targets, is_padded()
                                 ? sequence.number * targets.strides[0] + i * targets.strides[1]
                                 : (sequence.earlier_labels + i) * targets.strides[0]);
}

void check_sequences(const Arguments& arguments) {
  const Batch batch(arguments);
  const auto refuse = [&](int operand, int64_t limit, int64_t value, int64_t number) {
    const OperandDecl& input = arguments.op.inputs[arguments.op.primary + operand];
    fail(OAR_OUT_OF_RANGE, bad_value_message(input, limit, value, number));
  };
  int64_t earlier = 0;
  for (int64_t n = 0; n < batch.size(); ++n) {
    const Batch::Sequence sequence = batch.sequence(n, earlier);
    if (sequence.frames < 0 || sequence.frames > batch.frames()) {
      refuse(Forward::kInputLengths, batch.frames(), sequence.frames, n);
    }
    const int64_t room = batch.label_room() - (batch.is_padded() ? 0 : earlier);
    const bool takes_the_rest = !batch.is_padded() && n + 1 == batch.size();
    if (sequence.labels < (takes_the_rest ? room : 0) || sequence.labels > room) {
      if (batch.is_padded() || sequence.labels < 0) {
        refuse(Forward::kTargetLengths, room, sequence.labels, n);
      }
      refuse(Forward::kTargetLengths, batch.label_room(), sum_of_target_lengths(batch),
             kAllSequences);
    }
    for (int64_t i = 0; i < sequence.labels; ++i) {
      const int64_t label = batch.label(sequence, i);
      if (label < 0 || label >= batch.classes() || label == batch.options.blank) {
        refuse(Forward::kTargets, batch.classes(), label, n);
      }
    }
    earlier += sequence.labels;
  }
}

std::string bad_value_message(const OperandDecl& input, int64_t limit, int64_t value,
                              int64_t sequence) {
  if (sequence == kAllSequences) {
    return concat(input.label, ": expected a sum of ", limit,
                  ", which is the number of concatenated labels, got a sum of ", value);
  }
  std::string expected;
  if (input.domain == Domain::kSequenceLabel) {
    expected = value >= 0 && value < limit ? "a class other than the blank"
                                           : concat("a class in [0, ", limit, ")");
  } else if (input.domain == Domain::kFrameCount) {
    expected = concat("0 to ", limit, " frames");
  } else {
    expected = concat("0 to ", limit, " labels, which is what the targets have room for");
  }
  return concat(input.label, ": expected ", expected, ", got ", value, " for sequence ", sequence);
}

}  // namespace ctc

void ctc_loss_shape(const Signature& call, int operand, SymbolicShape& shape) {
  const OpDecl& op = call.op;
  if (call.rank(op.primary) != 3) {
    fail(OAR_INVALID_ARGUMENT, op.inputs[op.primary].label,
         ": expected 3 dimensions, [frames, batch, classes], got ", call.rank(op.primary));
  }
  if (call.extent(operand) != Extent::kCustom) return shape_from_extent(call, operand, shape);
  const SymbolicSize batch = SymbolicSize::of(op.primary, 1);
  if (op.operand(operand).role != Role::kTargets) return shape.push_back(batch);
  if (call.rank(operand) != 1) shape.push_back(batch);
  shape.push_back(SymbolicSize::fixed(kAnySize));
}

void check_ctc_loss(const Arguments& arguments) {
  const ctc::Batch batch(arguments);
  const std::string& name = arguments.op.inputs[arguments.op.primary].label;
  if (batch.options.blank >= batch.classes()) {
    fail(OAR_INVALID_ARGUMENT, "blank: expected a class in [0, ", batch.classes(), ") for ", name,
         " of shape ", batch.scores.shape, ", got ", batch.options.blank);
  }
  // Kernels count in 32 bits, and the size of their workspace must fit in 64.
  constexpr int64_t kLargestSize = int64_t{1} << 30;
  if (batch.size() > 0 && std::ranges::max(batch.scores.shape) > kLargestSize) {
    fail(OAR_INVALID_ARGUMENT, name, ": expected sizes of at most ", kLargestSize, ", got shape ",
         batch.scores.shape);
  }
}

}  // namespace oar
