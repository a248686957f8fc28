#include "ops/cross_entropy.h"

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/families.h"

namespace oar {
namespace {

using Options = oar_cross_entropy_options;
using cross_entropy::Backward;
using cross_entropy::Forward;

OptionsDecl options() {
  using Logit = LogitOptions<Options>;
  return {Options OAR_CROSS_ENTROPY_OPTIONS_INIT,
          {axis_option(offsetof(Options, axis)), Logit::ignore_index(),
           reduction_option(offsetof(Options, reduction)), Logit::label_smoothing(),
           Logit::logit_scale(), Logit::softcap(), Logit::z_loss(), Logit::divisor()}};
}

template <class Operands>
void check_together(const Arguments& arguments) {
  const auto given = arguments.options<Options>();
  check_divisor(given.divisor, arguments.has(Operands::kDivisor), given.reduction);
  check_ignore_index(arguments[Operands::kTarget].dtype, given.ignore_index);
}

void check_from_softmax(const Arguments& arguments) {
  check_together<Backward>(arguments);
  const auto given = arguments.options<Options>();
  if (given.softcap != 0) {
    fail(OAR_INVALID_ARGUMENT, "softcap: expected none, got ", given.softcap,
         "; its slope needs the logits, so use cross_entropy_grad");
  }
  if (given.z_loss != 0 && !arguments.has(Backward::kStats)) {
    fail(OAR_INVALID_ARGUMENT, "stats: expected the forward op's, which z_loss needs, got none");
  }
}

}  // namespace

void check_ignore_index(DType target, int64_t ignore_index) {
  if (!is_float(target) || ignore_index < 0) return;
  fail(OAR_INVALID_ARGUMENT, "ignore_index: expected class labels as the target, to ignore ",
       ignore_index, ", got probabilities");
}

void check_divisor(double option, bool tensor_given, int64_t reduction) {
  if (tensor_given && option != 0) {
    fail(OAR_INVALID_ARGUMENT, "divisor: expected a number or a tensor, got both");
  }
  if ((tensor_given || option != 0) && reduction != OAR_REDUCTION_MEAN) {
    fail(OAR_INVALID_ARGUMENT, "divisor: expected reduction \"mean\" with it, got \"",
         reduction == OAR_REDUCTION_SUM ? "sum" : "none", '"');
  }
}

void declare_cross_entropy(std::vector<OpDecl>& ops) {
  const OperandDecl logits = elementwise("logits", TypeRule::kFloat);
  const OperandDecl target = {.name = "target",
                              .extent = Extent::kTarget,
                              .type = TypeRule::kFloatOrInt,
                              .domain = Domain::kClassLabel};
  const OperandDecl weight = optional({"weight", Extent::kPerClass, TypeRule::kFloat});
  const OperandDecl divisor = optional({"divisor", Extent::kScalar, TypeRule::kFloatOrInt});
  const OperandDecl stats = optional({"stats", Extent::kRowStats, TypeRule::kCompute});
  const OperandDecl grad_logits = elementwise("grad_logits");

  declare_pair(ops,
               {.name = "cross_entropy",
                .inputs = {logits, target, weight, divisor},
                .outputs = {{"loss", Extent::kLoss, TypeRule::kLoss},
                            optional({"softmax", Extent::kFull, TypeRule::kSameOrF32}),
                            stats,
                            optional(grad_logits)},
                .options = options(),
                .check = check_together<Forward>,
                .ulps = 12},
               {.inputs = {{"upstream", Extent::kLoss, TypeRule::kFloat},
                           logits,
                           target,
                           weight,
                           divisor,
                           stats,
                           optional({"softmax_upstream", Extent::kFull, TypeRule::kFloat})},
                .outputs = {optional(grad_logits),
                            optional({"grad_target", Extent::kFull, TypeRule::kOfTarget})},
                .check = check_together<Backward>,
                .ulps = 12});

  OpDecl from_softmax = ops.back();
  from_softmax.name = "cross_entropy_grad_from_softmax";
  from_softmax.inputs[Backward::kLogits].name = "softmax";
  from_softmax.outputs = {grad_logits};
  from_softmax.check = check_from_softmax;
  ops.push_back(std::move(from_softmax));
}

}  // namespace oar
