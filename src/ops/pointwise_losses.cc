#include "ops/families.h"

namespace oar {
namespace {

struct Loss {
  std::string_view name;
  std::vector<OperandDecl> inputs;  // "x" and "target" first
  bool target_has_gradient;
  double ulps;
  OptionsDecl options = {oar_loss_options OAR_LOSS_OPTIONS_INIT,
                         {reduction_option(offsetof(oar_loss_options, reduction))}};
};

void declare(std::vector<OpDecl>& ops, const Loss& loss) {
  OpDecl gradient = {.inputs = loss.inputs, .outputs = {elementwise("grad_x")}, .ulps = loss.ulps};
  gradient.inputs.insert(
      gradient.inputs.begin(),
      {.name = "upstream", .extent = Extent::kLoss, .type = TypeRule::kFloat, .in_place = true});
  if (loss.target_has_gradient) {
    gradient.outputs = {optional(elementwise("grad_x")),
                        optional({"grad_target", Extent::kFull, TypeRule::kOfTarget})};
  }
  declare_pair(
      ops,
      {.name = std::string(loss.name),
       .inputs = loss.inputs,
       .outputs =
           {{.name = "loss", .extent = Extent::kLoss, .type = TypeRule::kLoss, .in_place = true},
            optional({"grad_x"})},
       .options = loss.options,
       .ulps = loss.ulps},
      std::move(gradient));
}

OperandDecl input(std::string_view name, Domain domain = Domain::kAny,
                  TypeRule type = TypeRule::kFloat) {
  return {.name = name, .type = type, .in_place = true, .domain = domain};
}

OperandDecl factor(std::string_view name) {
  return optional({name, Extent::kBroadcast, TypeRule::kFloat});
}

}  // namespace

void declare_pointwise_losses(std::vector<OpDecl>& ops) {
  using WithLogits = oar_binary_cross_entropy_with_logits_options;

  declare(ops, {.name = "binary_cross_entropy",
                .inputs = {input("x", Domain::kProbability), input("target", Domain::kProbability),
                           factor("weight")},
                .target_has_gradient = true,
                .ulps = 6});

  declare(ops, {.name = "binary_cross_entropy_with_logits",
                .inputs = {input("x"), input("target"), factor("weight"), factor("pos_weight")},
                .target_has_gradient = true,
                .ulps = 8,
                .options = {WithLogits OAR_BINARY_CROSS_ENTROPY_WITH_LOGITS_OPTIONS_INIT,
                            {reduction_option(offsetof(WithLogits, reduction)),
                             {"ignore_value", OptionDecl::Kind::kOptionalReal,
                              offsetof(WithLogits, ignore_value)}}}});

  declare(ops, {.name = "hinge_loss",
                .inputs = {input("x"), input("target", Domain::kZeroOrOne, TypeRule::kAny)},
                .target_has_gradient = false,
                .ulps = 4});
}

}  // namespace oar
