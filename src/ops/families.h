#pragma once

#include <vector>

#include "ops/op.h"

namespace oar {

void declare_activations(std::vector<OpDecl>& ops);
void declare_softmax(std::vector<OpDecl>& ops);
void declare_cross_entropy(std::vector<OpDecl>& ops);
void declare_pointwise_losses(std::vector<OpDecl>& ops);
void declare_class_losses(std::vector<OpDecl>& ops);
void declare_head(std::vector<OpDecl>& ops);
void declare_shards(std::vector<OpDecl>& ops);

// A divisor, as an option or as a tensor, comes once and needs the mean. Throws Error.
void check_divisor(double option, bool tensor_given, int64_t reduction);

// A target of probabilities has no labels to ignore. Throws Error.
void check_ignore_index(DType target, int64_t ignore_index);

// What cross-entropy, the head and the ops on shards have in common.
template <class Options>
struct LogitOptions {
  using Kind = OptionDecl::Kind;
  static constexpr double kPositive = OptionDecl::kSmallestPositive;

  static OptionDecl ignore_index() {
    return {"ignore_index", Kind::kInteger, offsetof(Options, ignore_index)};
  }
  static OptionDecl label_smoothing() {
    return {"label_smoothing", Kind::kReal, offsetof(Options, label_smoothing), 0, 1};
  }
  static OptionDecl logit_scale() {
    return {"logit_scale", Kind::kReal, offsetof(Options, logit_scale)};
  }
  static OptionDecl softcap() {
    return {"softcap", Kind::kOptionalReal, offsetof(Options, softcap), kPositive};
  }
  static OptionDecl z_loss() { return {"z_loss", Kind::kReal, offsetof(Options, z_loss), 0}; }
  static OptionDecl divisor() {
    return {"divisor", Kind::kOptionalReal, offsetof(Options, divisor), kPositive};
  }
};

// Adds an op and, as "<name>_grad" with the same options, the op that differentiates it. That op's
// first input is the upstream gradient, and its second is its primary operand.
inline void declare_pair(std::vector<OpDecl>& ops, OpDecl forward, OpDecl gradient) {
  gradient.name = forward.gradient = forward.name + "_grad";
  gradient.options = forward.options;
  gradient.primary = 1;
  ops.push_back(std::move(forward));
  ops.push_back(std::move(gradient));
}

// An operand with the primary's shape and dtype, that may take part in an in-place call.
inline OperandDecl elementwise(std::string_view name, TypeRule type = TypeRule::kSame) {
  return {.name = name, .type = type, .in_place = true};
}

constexpr OperandDecl optional(OperandDecl operand) {
  operand.optional = true;
  return operand;
}

}  // namespace oar
