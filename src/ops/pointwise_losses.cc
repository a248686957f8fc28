#include <oarlock/loss_options.h>

#include "ops/families.h"

namespace oar {
namespace {

using Kind = OptionDecl::Kind;

// Every struct starts as oar_loss_options does.
template <class Struct>
OptionsDecl with_reduction(const Struct& defaults, std::vector<OptionDecl> fields = {}) {
  static_assert(offsetof(Struct, reduction) == offsetof(oar_loss_options, reduction));
  fields.insert(fields.begin(), reduction_option(offsetof(Struct, reduction)));
  return {defaults, std::move(fields)};
}

OperandDecl input(std::string_view name, Domain domain = Domain::kAny,
                  TypeRule type = TypeRule::kFloat) {
  return {.name = name, .type = type, .in_place = true, .domain = domain};
}

OperandDecl factor(std::string_view name) {
  return optional({name, Extent::kBroadcast, TypeRule::kFloat});
}

OperandDecl any_target() { return input("target", Domain::kAny, TypeRule::kAny); }

struct Loss {
  std::string_view name;
  std::vector<OperandDecl> inputs = {input("x"), any_target()};
  // Of a second prediction. Unlike the target's, the forward op can make it too.
  std::string_view second_gradient = {};
  bool target_has_gradient = true;
  double ulps = 6;
  OptionsDecl options = with_reduction(oar_loss_options OAR_LOSS_OPTIONS_INIT);
};

void declare(std::vector<OpDecl>& ops, const Loss& loss) {
  OpDecl forward = {.name = std::string(loss.name),
                    .inputs = loss.inputs,
                    .outputs = {{.name = "loss",
                                 .extent = Extent::kLoss,
                                 .type = TypeRule::kLoss,
                                 .in_place = true},
                                optional({"grad_x"})},
                    .options = loss.options,
                    .ulps = loss.ulps};
  OpDecl gradient = {.inputs = loss.inputs, .outputs = {elementwise("grad_x")}, .ulps = loss.ulps};
  gradient.inputs.insert(
      gradient.inputs.begin(),
      {.name = "upstream", .extent = Extent::kLoss, .type = TypeRule::kFloat, .in_place = true});
  if (!loss.second_gradient.empty()) {
    forward.outputs.push_back(optional({loss.second_gradient, Extent::kFull, TypeRule::kOfInput}));
    gradient.outputs.push_back(forward.outputs.back());
  }
  if (loss.target_has_gradient) {
    gradient.outputs.push_back(optional({"grad_target", Extent::kFull, TypeRule::kOfTarget}));
  }
  gradient.outputs[0].optional = gradient.outputs.size() > 1;
  declare_pair(ops, std::move(forward), std::move(gradient));
}

void declare_binary_losses(std::vector<OpDecl>& ops) {
  declare(ops, {.name = "binary_cross_entropy",
                .inputs = {input("x", Domain::kProbability), input("target", Domain::kProbability),
                           factor("weight")}});

  using WithLogits = oar_binary_cross_entropy_with_logits_options;
  declare(ops, {.name = "binary_cross_entropy_with_logits",
                .inputs = {input("x"), input("target"), factor("weight"), factor("pos_weight")},
                .ulps = 8,
                .options = with_reduction(
                    WithLogits OAR_BINARY_CROSS_ENTROPY_WITH_LOGITS_OPTIONS_INIT,
                    {{"ignore_value", Kind::kOptionalReal, offsetof(WithLogits, ignore_value)}})});

  using Focal = oar_sigmoid_focal_loss_options;
  declare(ops, {.name = "sigmoid_focal_loss",
                .inputs = {input("x"), any_target(),
                           optional({"normalizer", Extent::kScalar, TypeRule::kFloatOrInt})},
                .ulps = 16,  // its gradient is nearly the cube of a sigmoid
                .options = with_reduction(Focal OAR_SIGMOID_FOCAL_LOSS_OPTIONS_INIT,
                                          {{"alpha", Kind::kReal, offsetof(Focal, alpha), -1, 1},
                                           {"gamma", Kind::kReal, offsetof(Focal, gamma), 0}})});

  using Log = oar_log_loss_options;
  declare(ops, {.name = "log_loss",
                .options = with_reduction(Log OAR_LOG_LOSS_OPTIONS_INIT,
                                          {{"epsilon", Kind::kReal, offsetof(Log, epsilon), 0}})});
}

void declare_distance_losses(std::vector<OpDecl>& ops) {
  const std::vector<OperandDecl> weighted = {input("x"), any_target(), factor("weight")};
  declare(ops, {.name = "mse_loss", .inputs = weighted});
  declare(ops, {.name = "l1_loss", .inputs = weighted});

  using Smooth = oar_smooth_l1_loss_options;
  declare(ops, {.name = "smooth_l1_loss",
                .options = with_reduction(Smooth OAR_SMOOTH_L1_LOSS_OPTIONS_INIT,
                                          {{"beta", Kind::kReal, offsetof(Smooth, beta), 0}})});

  using Huber = oar_huber_loss_options;
  declare(ops, {.name = "huber_loss",
                .inputs = weighted,
                .options = with_reduction(Huber OAR_HUBER_LOSS_OPTIONS_INIT,
                                          {{"delta", Kind::kReal, offsetof(Huber, delta),
                                            OptionDecl::kSmallestPositive}})});
}

void declare_margin_losses(std::vector<OpDecl>& ops) {
  declare(ops, {.name = "hinge_loss",
                .inputs = {input("x"), input("target", Domain::kZeroOrOne, TypeRule::kAny)},
                .target_has_gradient = false,
                .ulps = 4});

  declare(ops, {.name = "soft_margin_loss"});

  using Embedding = oar_hinge_embedding_loss_options;
  declare(ops, {.name = "hinge_embedding_loss",
                .target_has_gradient = false,
                .ulps = 4,
                .options = with_reduction(Embedding OAR_HINGE_EMBEDDING_LOSS_OPTIONS_INIT,
                                          {{"margin", Kind::kReal, offsetof(Embedding, margin)}})});

  using Ranking = oar_margin_ranking_loss_options;
  declare(ops, {.name = "margin_ranking_loss",
                .inputs = {input("x"), input("other"), any_target()},
                .second_gradient = "grad_other",
                .ulps = 4,
                .options = with_reduction(Ranking OAR_MARGIN_RANKING_LOSS_OPTIONS_INIT,
                                          {{"margin", Kind::kReal, offsetof(Ranking, margin)}})});
}

void declare_likelihood_losses(std::vector<OpDecl>& ops) {
  using Kl = oar_kl_div_options;
  declare(ops, {.name = "kl_div",
                .ulps = 8,
                .options = {Kl OAR_KL_DIV_OPTIONS_INIT,
                            {choice_option("reduction", offsetof(Kl, reduction),
                                           {"none", "sum", "mean", "batchmean"}),
                             {"log_target", Kind::kFlag, offsetof(Kl, log_target)}}}});

  using Poisson = oar_poisson_nll_loss_options;
  declare(ops, {.name = "poisson_nll_loss",
                .ulps = 8,
                .options = with_reduction(Poisson OAR_POISSON_NLL_LOSS_OPTIONS_INIT,
                                          {{"log_input", Kind::kFlag, offsetof(Poisson, log_input)},
                                           {"full", Kind::kFlag, offsetof(Poisson, full)},
                                           {"eps", Kind::kReal, offsetof(Poisson, eps), 0}})});

  using Gaussian = oar_gaussian_nll_loss_options;
  const OperandDecl var = {.name = "var",
                           .extent = Extent::kBroadcast,
                           .type = TypeRule::kFloat,
                           .domain = Domain::kNonNegative};
  declare(ops, {.name = "gaussian_nll_loss",
                .inputs = {input("x"), any_target(), var},
                .second_gradient = "grad_var",
                .ulps = 8,
                .options = with_reduction(Gaussian OAR_GAUSSIAN_NLL_LOSS_OPTIONS_INIT,
                                          {{"full", Kind::kFlag, offsetof(Gaussian, full)},
                                           {"eps", Kind::kReal, offsetof(Gaussian, eps), 0}})});
}

}  // namespace

void declare_pointwise_losses(std::vector<OpDecl>& ops) {
  declare_binary_losses(ops);
  declare_distance_losses(ops);
  declare_margin_losses(ops);
  declare_likelihood_losses(ops);
}

}  // namespace oar
