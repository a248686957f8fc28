// Each elementwise loss, for one element.
#include <oarlock/loss_options.h>

#include <numbers>

#include "backends/reference/pointwise_losses.h"

namespace oar::reference {

Term logistic_term(Real x, Real y, Real weight, Real pos_weight) {
  const Real positive = times(pos_weight, y);
  // pos_weight softplus(-x) - softplus(x), with the two softplus' common part taken out.
  const Real target_slope =
      times(pos_weight - 1, softplus(-std::abs(x))) - times(x < 0 ? pos_weight : 1, x);
  return {times(weight, times(positive, softplus(-x)) + times(1 - y, softplus(x))),
          {times(weight, times(1 - y, sigmoid(x)) - times(positive, sigmoid(-x))),
           times(weight, target_slope)}};
}

namespace {

using Inputs = LossElements::Inputs;

constexpr Real kTwoPi = 2 * std::numbers::pi_v<Real>;

// The slope of max(0, value).
Real step(Real value) { return value > 0 ? 1 : (value <= 0 ? 0 : kNaN); }
Real sign(Real value) { return step(value) - step(-value); }

// log(a + b), also where the sum is near 1. `excess` is a - 1.
Real log_of_sum(Real a, Real excess, Real b) {
  return a + b < 0.5 ? std::log(a + b) : std::log1p(excess + b);
}

// ---- Of a probability or its logit ----

Term binary_cross_entropy(const Inputs& inputs, const Arguments& /*arguments*/) {
  const auto [x, y, weight, unused] = inputs;
  const Real log_x = at_least(std::log(x), -100);
  const Real log_rest = at_least(std::log1p(-x), -100);
  return {times(weight, -(y * log_x + (1 - y) * log_rest)),
          {times(weight, (x - y) / at_least(x * (1 - x), Real{1e-12L})),
           times(weight, log_rest - log_x)}};
}

Term binary_cross_entropy_with_logits(const Inputs& inputs, const Arguments& /*arguments*/) {
  return logistic_term(inputs[0], inputs[1], inputs[2], inputs[3]);
}

Term sigmoid_focal_loss(const Inputs& inputs, const Arguments& arguments) {
  const auto [x, y, normalizer, unused] = inputs;
  const auto options = arguments.options<oar_sigmoid_focal_loss_options>();
  const Real alpha = options.alpha;
  const Real gamma = options.gamma;
  const Real balance = (alpha < 0 ? 1 : alpha * y + (1 - alpha) * (1 - y)) / normalizer;
  const Real balance_slope = (alpha < 0 ? 0 : 2 * alpha - 1) / normalizer;
  const Term entropy = logistic_term(x, y, 1, 1);
  const Real miss = y * sigmoid(-x) + (1 - y) * sigmoid(x);
  const Real focus = std::pow(miss, gamma);
  const Real focused = times(focus, entropy.loss);
  const Real by_miss = miss == 0 ? 0 : times(gamma, times(focus, entropy.loss / miss));
  const Real by_x =
      focus * entropy.slopes[0] + times(by_miss, (1 - 2 * y) * sigmoid(x) * sigmoid(-x));
  const Real by_y = times(focus, entropy.slopes[1]) - by_miss * std::tanh(x / 2);
  return {times(balance, focused), {balance * by_x, balance * by_y + balance_slope * focused}};
}

Term log_loss(const Inputs& inputs, const Arguments& arguments) {
  const Real x = inputs[0];
  const Real y = inputs[1];
  const Real epsilon = arguments.options<oar_log_loss_options>().epsilon;
  const Real yes = x + epsilon;
  const Real no = (1 - x) + epsilon;
  const Real log_yes = log_of_sum(x, x - 1, epsilon);
  const Real log_no = log_of_sum(1 - x, -x, epsilon);
  // Where Real is a double, the reciprocal of a tiny `yes` can overflow though y / yes does not.
  const Real by_yes = std::isfinite(yes) && yes != 0 ? y / yes : times(y, 1 / yes);
  return {0 - times(y, log_yes) - times(1 - y, log_no),
          {times(1 - y, 1 / no) - by_yes, log_no - log_yes}};
}

// ---- Of a difference ----

Term of_difference(Real weight, Real loss, Real slope) {
  return {times(weight, loss), {times(weight, slope), times(weight, -slope)}};
}

Term mse_loss(const Inputs& inputs, const Arguments& /*arguments*/) {
  const Real d = inputs[0] - inputs[1];
  return of_difference(inputs[2], d * d, 2 * d);
}

Term l1_loss(const Inputs& inputs, const Arguments& /*arguments*/) {
  const Real d = inputs[0] - inputs[1];
  return of_difference(inputs[2], std::abs(d), sign(d));
}

Term smooth_l1_loss(const Inputs& inputs, const Arguments& arguments) {
  const Real d = inputs[0] - inputs[1];
  const Real beta = arguments.options<oar_smooth_l1_loss_options>().beta;
  if (std::abs(d) < beta) return of_difference(1, d * d / (2 * beta), d / beta);
  return of_difference(1, std::abs(d) - beta / 2, sign(d));
}

Term huber_loss(const Inputs& inputs, const Arguments& arguments) {
  const Real d = inputs[0] - inputs[1];
  const Real delta = arguments.options<oar_huber_loss_options>().delta;
  if (std::abs(d) < delta) return of_difference(inputs[2], d * d / 2, d);
  return of_difference(inputs[2], delta * (std::abs(d) - delta / 2), delta * sign(d));
}

// ---- Of a margin ----

Term hinge_loss(const Inputs& inputs, const Arguments& /*arguments*/) {
  const Real side = 2 * inputs[1] - 1;
  const Real shortfall = 1 - side * inputs[0];
  return {at_least(shortfall, 0), {0 - side * step(shortfall)}};
}

Term soft_margin_loss(const Inputs& inputs, const Arguments& /*arguments*/) {
  const Real z = -times(inputs[1], inputs[0]);
  return {softplus(z), {-inputs[1] * sigmoid(z), times(-inputs[0], sigmoid(z))}};
}

Term hinge_embedding_loss(const Inputs& inputs, const Arguments& arguments) {
  const Real x = inputs[0];
  const Real y = inputs[1];
  const Real shortfall = arguments.options<oar_hinge_embedding_loss_options>().margin - x;
  const Real loss = (y == -1 ? 0 : x) + (y == 1 ? 0 : at_least(shortfall, 0));
  if (std::isnan(loss) || std::isnan(y)) return {kNaN, {kNaN}};
  return {loss, {(y == -1 ? 0 : 1) - (y == 1 ? 0 : step(shortfall))}};
}

Term margin_ranking_loss(const Inputs& inputs, const Arguments& arguments) {
  const auto [x, other, y, unused] = inputs;
  const Real shortfall =
      arguments.options<oar_margin_ranking_loss_options>().margin - times(y, x - other);
  const Real slope = step(shortfall);
  return {at_least(shortfall, 0), {-y * slope, y * slope, times(slope, other - x)}};
}

// ---- Of a likelihood ----

Term kl_div(const Inputs& inputs, const Arguments& arguments) {
  const Real x = inputs[0];
  const Real y = inputs[1];
  const bool is_log = arguments.options<oar_kl_div_options>().log_target != 0;
  if (y == (is_log ? -kInfinity : 0)) {
    const Real nothing = std::isnan(x) ? kNaN : 0;
    return {nothing, {0, nothing}};
  }
  if (is_log) return {times(std::exp(y), y - x), {-std::exp(y), times(std::exp(y), y - x + 1)}};
  return {y * (std::log(y) - x), {-y, std::log(y) - x + 1}};
}

Term poisson_nll_loss(const Inputs& inputs, const Arguments& arguments) {
  const Real x = inputs[0];
  const Real y = inputs[1];
  const auto options = arguments.options<oar_poisson_nll_loss_options>();
  const bool is_log = options.log_input != 0;
  const Real rate = is_log ? std::exp(x) : x;
  const Real log_rate = is_log ? x : log_of_sum(x, x - 1, options.eps);
  Term term = {rate == kInfinity && !std::isnan(y) ? rate : rate - times(y, log_rate),
               {is_log ? rate - y : 1 - times(y, 1 / (x + options.eps)), -log_rate}};
  if (options.full != 0 && !(y <= 1)) {
    term.loss += y * std::log(y) - y + std::log(kTwoPi * y) / 2;
    term.slopes[1] += std::log(y) + 1 / (2 * y);
  }
  return term;
}

Term gaussian_nll_loss(const Inputs& inputs, const Arguments& arguments) {
  const auto options = arguments.options<oar_gaussian_nll_loss_options>();
  const Real d = inputs[0] - inputs[1];
  const Real v = at_least(inputs[2], options.eps);
  const Real ratio = d / v;  // the square of either could overflow where Real is a double
  return {(std::log(options.full != 0 ? kTwoPi * v : v) + d * ratio) / 2,
          {ratio, (1 / v - ratio * ratio) / 2, -ratio}};
}

}  // namespace

void define_pointwise_losses(Definitions& ops) {
  const std::initializer_list<std::pair<const char*, TermFunction>> losses = {
      {"binary_cross_entropy", binary_cross_entropy},
      {"binary_cross_entropy_with_logits", binary_cross_entropy_with_logits},
      {"sigmoid_focal_loss", sigmoid_focal_loss},
      {"log_loss", log_loss},
      {"mse_loss", mse_loss},
      {"l1_loss", l1_loss},
      {"smooth_l1_loss", smooth_l1_loss},
      {"huber_loss", huber_loss},
      {"hinge_loss", hinge_loss},
      {"soft_margin_loss", soft_margin_loss},
      {"hinge_embedding_loss", hinge_embedding_loss},
      {"margin_ranking_loss", margin_ranking_loss},
      {"kl_div", kl_div},
      {"poisson_nll_loss", poisson_nll_loss},
      {"gaussian_nll_loss", gaussian_nll_loss}};
  for (const auto& [name, term_of] : losses) define_elementwise_loss(ops, name, term_of);
}

}  // namespace oar::reference
