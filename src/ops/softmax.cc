#include <oarlock/activations.h>

#include "ops/families.h"

namespace oar {

void declare_softmax(std::vector<OpDecl>& ops) {
  using Kind = OptionDecl::Kind;
  const OperandDecl x = elementwise("x", TypeRule::kFloat);
  const OperandDecl y = elementwise("y", TypeRule::kSameOrF32);
  const OperandDecl saved_y = elementwise("y", TypeRule::kFloat);
  const OperandDecl upstream = elementwise("upstream");
  const OperandDecl grad_x = elementwise("grad_x");

  declare_pair(
      ops,
      {.name = "softmax",
       .inputs = {x, optional({"mask", Extent::kBroadcast, TypeRule::kFloatOrBool})},
       .outputs = {y},
       .options = {oar_softmax_options OAR_SOFTMAX_OPTIONS_INIT,
                   {axis_option(offsetof(oar_softmax_options, axis)),
                    {"scale", Kind::kReal, offsetof(oar_softmax_options, scale)},
                    choice_option("masked_rows", offsetof(oar_softmax_options, masked_rows),
                                  {"nan", "zero"})}},
       .ulps = 8},
      {.inputs = {upstream, saved_y},
       .outputs = {optional(grad_x), optional({"grad_mask"})},
       .ulps = 8});

  declare_pair(ops,
               {.name = "softmin",
                .inputs = {x},
                .outputs = {y},
                .options = {oar_softmin_options OAR_SOFTMIN_OPTIONS_INIT,
                            {axis_option(offsetof(oar_softmin_options, axis))}},
                .ulps = 8},
               {.inputs = {upstream, saved_y}, .outputs = {grad_x}, .ulps = 8});

  declare_pair(ops,
               {.name = "log_softmax",
                .inputs = {x},
                .outputs = {y},
                .options = {oar_log_softmax_options OAR_LOG_SOFTMAX_OPTIONS_INIT,
                            {axis_option(offsetof(oar_log_softmax_options, axis))}},
                .ulps = 8},
               {.inputs = {upstream, saved_y}, .outputs = {grad_x}, .ulps = 8});

  // The gradient starts from x again: exp(x - y) would lose the log-sum to a large maximum.
  declare_pair(ops,
               {.name = "logsumexp",
                .inputs = {x},
                .outputs = {{"y", Extent::kPerRow, TypeRule::kSameOrF32}},
                .options = {oar_logsumexp_options OAR_LOGSUMEXP_OPTIONS_INIT,
                            {axis_option(offsetof(oar_logsumexp_options, axis)),
                             {"keepdims", Kind::kFlag, offsetof(oar_logsumexp_options, keepdims)}}},
                .ulps = 8},
               {.inputs = {{"upstream", Extent::kPerRow, TypeRule::kFloat}, x},
                .outputs = {grad_x},
                .ulps = 8});
}

}  // namespace oar
