#include "ops/head.h"

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/families.h"

namespace oar {
namespace {

using Kind = OptionDecl::Kind;
constexpr double kPositive = OptionDecl::kSmallestPositive;
constexpr double kUlps = 12;

constexpr OperandDecl kInput = {"input", Extent::kFull, TypeRule::kFloat};
constexpr OperandDecl kLinearWeight = {"linear_weight", Extent::kProjection, TypeRule::kFloat};
constexpr OperandDecl kLinearBias = optional({"linear_bias", Extent::kPerClass, TypeRule::kFloat});
constexpr OperandDecl kTarget = {.name = "target",
                                 .extent = Extent::kPerRow,
                                 .type = TypeRule::kInteger,
                                 .domain = Domain::kClassLabel};
constexpr OperandDecl kLoss = {"loss", Extent::kLoss, TypeRule::kLoss};
constexpr OperandDecl kLossUpstream = {"upstream", Extent::kLoss, TypeRule::kFloat};
constexpr OperandDecl kStats = optional({"stats", Extent::kRowStats, TypeRule::kCompute});
constexpr OperandDecl kGradInput = optional({"grad_input", Extent::kFull, TypeRule::kOfInput});
constexpr OperandDecl kGradLinearWeight =
    optional({"grad_linear_weight", Extent::kProjection, TypeRule::kOfInput});
constexpr OperandDecl kGradLinearBias =
    optional({"grad_linear_bias", Extent::kPerClass, TypeRule::kOfInput});

template <class Options>
void check_scratch(const Arguments& arguments) {
  const int64_t bytes = arguments.options<Options>().scratch_bytes;
  if (bytes < 0) fail(OAR_INVALID_ARGUMENT, "scratch_bytes: expected 0 or more, got ", bytes);
}

template <class Operands>
void check_cross_entropy(const Arguments& arguments) {
  using Options = oar_linear_cross_entropy_options;
  const auto given = arguments.options<Options>();
  check_scratch<Options>(arguments);
  check_divisor(given.divisor, arguments.has(Operands::kDivisor), given.reduction);
}

// Two inputs that come together or not at all, and whose last dimensions agree.
bool check_pair(const Arguments& arguments, int first, int second) {
  const auto name = [&](int operand) { return arguments.op.inputs[operand].name; };
  if (arguments.has(first) != arguments.has(second)) {
    if (arguments.has(first)) std::swap(first, second);
    fail(OAR_INVALID_ARGUMENT, name(first), ": expected a tensor to go with ", name(second),
         ", got none");
  }
  if (!arguments.has(first)) return false;
  const Dims& model = arguments[first].shape;
  Dims expected = arguments[second].shape;
  expected[expected.size() - 1] = model[model.size() - 1];
  if (arguments[second].shape == expected) return true;
  fail(OAR_INVALID_ARGUMENT, name(second), ": expected shape ", expected, " for ", name(first),
       " of shape ", model, ", got ", arguments[second].shape);
}

template <class Operands>
void check_kl_div(const Arguments& arguments) {
  check_scratch<oar_linear_kl_div_options>(arguments);
  const bool hidden = check_pair(arguments, Operands::kTeacherInput, Operands::kTeacherWeight);
  const bool top_k = check_pair(arguments, Operands::kTeacherLogprobs, Operands::kTeacherIndices);
  if (hidden != top_k) return;
  fail(OAR_INVALID_ARGUMENT,
       "teacher: expected teacher_input with teacher_weight, or teacher_logprobs with "
       "teacher_indices, got ",
       hidden ? "both" : "neither");
}

void declare_linear_cross_entropy(std::vector<OpDecl>& ops) {
  using Options = oar_linear_cross_entropy_options;
  using Logit = LogitOptions<Options>;
  const OperandDecl weight = optional({"weight", Extent::kPerClass, TypeRule::kFloat});
  const OperandDecl divisor = optional({"divisor", Extent::kScalar, TypeRule::kFloatOrInt});
  declare_pair(ops,
               {.name = "linear_cross_entropy",
                .inputs = {kInput, kLinearWeight, kTarget, kLinearBias, weight, divisor},
                .outputs = {kLoss, kStats, kGradInput, kGradLinearWeight, kGradLinearBias},
                .options = {Options OAR_LINEAR_CROSS_ENTROPY_OPTIONS_INIT,
                            {Logit::ignore_index(),
                             reduction_option(offsetof(Options, reduction)),
                             Logit::label_smoothing(),
                             Logit::logit_scale(),
                             Logit::softcap(),
                             Logit::z_loss(),
                             Logit::divisor(),
                             {"scratch_bytes", Kind::kInteger, offsetof(Options, scratch_bytes)},
                             {"gradient_sampling", Kind::kOptionalReal,
                              offsetof(Options, gradient_sampling), kPositive, 1},
                             {"seed", Kind::kInteger, offsetof(Options, seed)}},
                            offsetof(Options, gradient_sampling)},
                .check = check_cross_entropy<linear_cross_entropy::Forward>,
                .ulps = kUlps},
               {.inputs = {kLossUpstream, kInput, kLinearWeight, kTarget, kLinearBias, weight,
                           divisor, kStats},
                .outputs = {kGradInput, kGradLinearWeight, kGradLinearBias},
                .check = check_cross_entropy<linear_cross_entropy::Backward>,
                .ulps = kUlps});
}

void declare_token_scores(std::vector<OpDecl>& ops) {
  using Options = oar_token_scores_options;
  using Logit = LogitOptions<Options>;
  declare_pair(ops,
               {.name = "token_scores",
                .inputs = {kInput, kLinearWeight, kTarget, kLinearBias},
                .outputs = {{"logprob", Extent::kPerRow, TypeRule::kLoss},
                            optional({"entropy", Extent::kPerRow, TypeRule::kLoss}),
                            optional({"argmax", Extent::kPerRow, TypeRule::kInt64}),
                            kStats},
                .options = {Options OAR_TOKEN_SCORES_OPTIONS_INIT,
                            {Logit::ignore_index(),
                             Logit::logit_scale(),
                             Logit::softcap(),
                             {"scratch_bytes", Kind::kInteger, offsetof(Options, scratch_bytes)}}},
                .check = check_scratch<Options>,
                .ulps = kUlps},
               {.inputs = {optional({"upstream", Extent::kPerRow, TypeRule::kFloat}), kInput,
                           kLinearWeight, kTarget, kLinearBias, kStats,
                           optional({"entropy_upstream", Extent::kPerRow, TypeRule::kFloat})},
                .outputs = {kGradInput, kGradLinearWeight, kGradLinearBias},
                .check = check_scratch<Options>,
                .ulps = kUlps});
}

void declare_linear_kl_div(std::vector<OpDecl>& ops) {
  using Options = oar_linear_kl_div_options;
  const std::vector<OperandDecl> inputs = {
      kInput,
      kLinearWeight,
      optional({"teacher_input", Extent::kRowVectors, TypeRule::kFloat}),
      optional({"teacher_weight", Extent::kClassVectors, TypeRule::kFloat}),
      optional({"teacher_logprobs", Extent::kRowVectors, TypeRule::kFloat}),
      optional({.name = "teacher_indices",
                .extent = Extent::kRowVectors,
                .type = TypeRule::kInteger,
                .domain = Domain::kClassIndex}),
      optional({"mask", Extent::kPerRow, TypeRule::kBool})};
  std::vector<OperandDecl> saved = {kLossUpstream};
  for (const OperandDecl& input : inputs) saved.push_back(input);
  declare_pair(
      ops,
      {.name = "linear_kl_div",
       .inputs = inputs,
       .outputs = {kLoss, kGradInput, kGradLinearWeight},
       .options = {Options OAR_LINEAR_KL_DIV_OPTIONS_INIT,
                   {{"temperature", Kind::kReal, offsetof(Options, temperature), kPositive},
                    reduction_option(offsetof(Options, reduction)),
                    {"scratch_bytes", Kind::kInteger, offsetof(Options, scratch_bytes)}}},
       .check = check_kl_div<linear_kl_div::Forward>,
       .ulps = kUlps},
      {.inputs = saved,
       .outputs = {kGradInput, kGradLinearWeight},
       .check = check_kl_div<linear_kl_div::Backward>,
       .ulps = kUlps});
}

}  // namespace

void declare_head(std::vector<OpDecl>& ops) {
  declare_linear_cross_entropy(ops);
  declare_token_scores(ops);
  declare_linear_kl_div(ops);
}

}  // namespace oar
