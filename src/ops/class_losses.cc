// The losses of rows along a class axis, other than cross-entropy.
#include <oarlock/loss_options.h>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/families.h"

namespace oar {
namespace {

using Kind = OptionDecl::Kind;

// `forward` has all but its outputs.
void declare(std::vector<OpDecl>& ops, OpDecl forward, bool target_has_gradient = false) {
  OpDecl gradient = forward;
  gradient.inputs.insert(gradient.inputs.begin(), {"upstream", Extent::kLoss, TypeRule::kFloat});
  gradient.outputs = {{.name = "grad_x", .optional = target_has_gradient}};
  if (target_has_gradient) {
    gradient.outputs.push_back(optional({"grad_target", Extent::kFull, TypeRule::kOfTarget}));
  }
  forward.outputs = {{"loss", Extent::kLoss, TypeRule::kLoss}, optional({"grad_x"})};
  declare_pair(ops, std::move(forward), std::move(gradient));
}

OperandDecl labels(Domain domain) {
  return {
      .name = "target", .extent = Extent::kPerRow, .type = TypeRule::kInteger, .domain = domain};
}

void check_nll_loss(const Arguments& arguments) {
  const auto given = arguments.options<oar_nll_loss_options>();
  check_divisor(given.divisor, arguments.has(arguments.op.input_count() - 1), given.reduction);
}

// Kernels multiply the power out.
void check_power(const Arguments& arguments) {
  constexpr int64_t kHighest = 64;
  const int64_t p = arguments.options<oar_multi_margin_loss_options>().p;
  if (p >= 1 && p <= kHighest) return;
  fail(OAR_INVALID_ARGUMENT, "p: expected 1 to ", kHighest, ", got ", p);
}

}  // namespace

void declare_class_losses(std::vector<OpDecl>& ops) {
  const OperandDecl x = {.name = "x", .type = TypeRule::kFloat};
  const OperandDecl class_weight = optional({"weight", Extent::kPerClass, TypeRule::kFloat});

  using Nll = oar_nll_loss_options;
  declare(ops, {.name = "nll_loss",
                .inputs = {x, labels(Domain::kClassLabel), class_weight,
                           optional({"divisor", Extent::kScalar, TypeRule::kFloatOrInt})},
                .outputs = {},
                .options = {Nll OAR_NLL_LOSS_OPTIONS_INIT,
                            {axis_option(offsetof(Nll, axis)),
                             {"ignore_index", Kind::kInteger, offsetof(Nll, ignore_index)},
                             reduction_option(offsetof(Nll, reduction)),
                             {"divisor", Kind::kOptionalReal, offsetof(Nll, divisor),
                              OptionDecl::kSmallestPositive}}},
                .check = check_nll_loss,
                .ulps = 4});

  using Margin = oar_multi_margin_loss_options;
  declare(ops, {.name = "multi_margin_loss",
                .inputs = {x, labels(Domain::kClassIndex), class_weight},
                .outputs = {},
                .options = {Margin OAR_MULTI_MARGIN_LOSS_OPTIONS_INIT,
                            {axis_option(offsetof(Margin, axis)),
                             reduction_option(offsetof(Margin, reduction)),
                             {"p", Kind::kInteger, offsetof(Margin, p)},
                             {"margin", Kind::kReal, offsetof(Margin, margin)}}},
                .check = check_power,
                .ulps = 12});

  using Multilabel = oar_multilabel_soft_margin_loss_options;
  declare(ops,
          {.name = "multilabel_soft_margin_loss",
           .inputs = {x,
                      {.name = "target", .type = TypeRule::kAny},
                      optional({"weight", Extent::kBroadcast, TypeRule::kFloat})},
           .outputs = {},
           .options = {Multilabel OAR_MULTILABEL_SOFT_MARGIN_LOSS_OPTIONS_INIT,
                       {axis_option(offsetof(Multilabel, axis)),
                        reduction_option(offsetof(Multilabel, reduction))}},
           .ulps = 12},
          true);
}

}  // namespace oar
