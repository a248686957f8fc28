// Inputs for the losses to which the default (any real x, and a target in [0, 1]) is not suited.
#include <oarlock/loss_options.h>

#include <cmath>

#include "conformance/bounds/bounds.h"
#include "conformance/inputs/values.h"

namespace oar::conformance {

std::optional<double> ValueSource::draw_for_loss(const OperandDecl& operand, DType dtype) {
  const std::string_view op = forward_.name;
  if (operand.role == Role::kNormalizer) return 1 + random_.below(9);
  if (operand.role == Role::kVar) return variance();
  if (operand.role == Role::kTarget && operand.type == TypeRule::kAny) return loss_target(dtype);
  if (operand.role != Role::kX) return std::nullopt;
  if (op == "log_loss")
    return edge(0.05) ? random_.pick({-2.0, 40.0}) : probability(exp_range(dtype_));
  if (op == "poisson_nll_loss" && options_.get<oar_poisson_nll_loss_options>(0).log_input == 0) {
    return edge(0.05) ? -2 : std::abs(element());
  }
  return std::nullopt;
}

double ValueSource::variance() {
  if (edge(0.3)) return std::abs(element());
  return spec_.values == Values::kTypical ? random_.uniform(0.1, 4)
                                          : std::exp2(random_.uniform(-24, 12));
}

double ValueSource::loss_target(DType dtype) {
  const std::string_view op = forward_.name;
  const bool is_sign = op == "soft_margin_loss" || op == "hinge_embedding_loss" ||
                       op == "margin_ranking_loss" || op == "cosine_embedding_loss";
  const bool is_count = op == "poisson_nll_loss";
  const bool is_probability = op == "kl_div" || op == "log_loss" || op == "sigmoid_focal_loss" ||
                              op == "multilabel_soft_margin_loss";
  const bool is_real = !is_sign && !is_count && !is_probability;
  if (!is_float(dtype)) {
    if (is_sign && size_of(dtype) > 1) return random_.sign();
    return static_cast<double>(
        random_.below((is_real || is_count) && dtype != DType::kBool ? 9 : 2));
  }
  if (is_real) return element();
  if (op == "kl_div" && options_.get<oar_kl_div_options>(0).log_target != 0) {
    return random_.chance(0.9) ? -std::abs(element()) : element();
  }
  if (!is_sign && !is_count)
    return random_.chance(0.3) ? static_cast<double>(random_.below(2)) : probability(70);
  if (edge(0.1)) return random_.pick({kNan, 0.0, 0.0});
  if (is_sign) return random_.chance(0.9) ? random_.sign() : random_.pick({0.3, -2.7});
  return random_.chance(0.6) ? static_cast<double>(random_.below(9))
                             : std::exp2(random_.uniform(-4, 13));
}

}  // namespace oar::conformance
