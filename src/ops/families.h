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
