// Error bounds for the elementwise losses whose terms cancel, or that magnify the rounding of an
// argument. For the loss and for each slope, a function here returns a "size": the sum of the
// absolute values of its terms. The op's declared ULPs then apply to that size.
#include <oarlock/loss_options.h>

#include "backends/reference/pointwise_losses.h"
#include "conformance/bounds/bounds.h"

namespace oar::conformance {
namespace {

using reference::Call;
using reference::kNaN;
using reference::sigmoid;
using reference::softplus;
using reference::Term;
using reference::times;
using std::abs;
using Inputs = reference::LossElements::Inputs;

// A size that accepts any result. It is for an input within rounding of a kink, or a result that
// depends on whether something underflows. Any size beyond the compute type's range does the same.
constexpr Real kOpen = std::numeric_limits<Real>::max();

template <class Options>
Options options_of(const Analysis& analysis) {
  return analysis.exact.arguments().options<Options>();
}

// A size whose ULP is large enough to cover a factor that was flushed to 0.
Real flushed(const Analysis& analysis) {
  return analysis.compute.smallest_normal / analysis.epsilon();
}

bool is_near_kink(const Analysis& analysis, Real value, Real terms) {
  return value != 0 && std::isfinite(terms) && abs(value) <= analysis.epsilon() * terms;
}

Term soft_margin_loss(const Inputs& inputs, const Analysis& analysis) {
  const Real x = inputs[0];
  const Real y = inputs[1];
  const Real z = -times(y, x);
  const Real error_growth = abs(y) != 1 && z < 0 ? 1 - z / 4 : 1;
  const Real slope = times(sigmoid(z), error_growth) + flushed(analysis);
  if (std::isinf(x)) return {softplus(z), {abs(y) * slope}};
  return {times(softplus(z), error_growth), {abs(y) * slope, abs(x) * slope}};
}

Term hinge_embedding_loss(const Inputs& inputs, const Analysis& analysis) {
  const Real x = inputs[0];
  if (inputs[1] == 1) return {abs(x)};
  const Real margin = options_of<oar_hinge_embedding_loss_options>(analysis).margin;
  const bool is_open = is_near_kink(analysis, margin - x, abs(margin));
  const Real terms = margin - x >= 0 || is_open ? abs(margin) + abs(x) : 0;
  return {terms + (inputs[1] == -1 ? 0 : abs(x)), {is_open ? kOpen : 1}};
}

Term margin_ranking_loss(const Inputs& inputs, const Analysis& analysis) {
  const Real margin = options_of<oar_margin_ranking_loss_options>(analysis).margin;
  const Real lead = times(inputs[2], inputs[0] - inputs[1]);
  const Real terms = abs(margin) + abs(lead);
  if (is_near_kink(analysis, margin - lead, terms)) return {terms, {kOpen, kOpen, kOpen}};
  return {margin - lead >= 0 ? terms : 0};
}

Term kl_div(const Inputs& inputs, const Analysis& analysis) {
  const Real x = inputs[0];
  const Real y = inputs[1];
  if (options_of<oar_kl_div_options>(analysis).log_target == 0) {
    const Real terms = y == 0 ? 0 : abs(std::log(y)) + abs(x);
    return {y * terms, {0, terms + 1}};
  }
  if (y == -reference::kInfinity) return {};
  const Real p = std::exp(y);
  if (std::isinf(x) && p < analysis.compute.smallest_normal) return {kOpen, {0, kOpen}};
  return {p * abs(y - x), {p, p * (abs(y - x) + 1)}};
}

// The size of log(u), for u = x + epsilon. The second term allows for the rounding of epsilon.
Real log_terms(Real u, Real epsilon) {
  return abs(std::log(u)) + (epsilon == 0 ? 0 : epsilon / abs(u));
}

Term poisson_nll_loss(const Inputs& inputs, const Analysis& analysis) {
  const Real x = inputs[0];
  const Real y = inputs[1];
  const auto options = options_of<oar_poisson_nll_loss_options>(analysis);
  const bool is_log = options.log_input != 0;
  const Real rate = is_log ? std::exp(x) : abs(x);
  const Real log_rate = is_log ? abs(x) : log_terms(x + options.eps, options.eps);
  Term terms = {rate + times(y, log_rate),
                {is_log ? rate + y : 1 + times(y, 1 / abs(x + options.eps)), log_rate}};
  if (options.full != 0 && y > 1) {
    terms.loss += (y + 1) * std::log(y) + y + 1;
    terms.slopes[1] += std::log(y) + 1;
  }
  return terms;
}

Term gaussian_nll_loss(const Inputs& inputs, const Analysis& analysis) {
  const auto options = options_of<oar_gaussian_nll_loss_options>(analysis);
  const Real d = abs(inputs[0] - inputs[1]);
  const Real v = reference::at_least(inputs[2], options.eps);
  const Real constants = options.full != 0 || inputs[2] < options.eps ? 2 : 0;
  if (v > 0 && std::isfinite(d) && d / v > analysis.compute.largest) {
    return {kOpen, {kOpen, kOpen, kOpen}};
  }
  const Real ratio = d / v;
  return {abs(std::log(v)) + d * ratio + constants, {ratio, 1 / v + ratio * ratio, ratio}};
}

Term log_loss(const Inputs& inputs, const Analysis& analysis) {
  const Real x = inputs[0];
  const Real y = inputs[1];
  const Real epsilon = options_of<oar_log_loss_options>(analysis).epsilon;
  const Real yes = x + epsilon;
  const Real no = (1 - x) + epsilon;
  const Real log_yes = log_terms(yes, epsilon);
  const Real log_no = no < 0.5 ? log_terms(no, epsilon) : abs(std::log1p(epsilon - x)) + epsilon;
  return {times(y, log_yes) + times(1 - y, log_no),
          {times(y, 1 / abs(yes)) + times(1 - y, 1 / abs(no)), log_yes + log_no}};
}

Term sigmoid_focal_loss(const Inputs& inputs, const Analysis& analysis) {
  const auto [x, y, normalizer, unused] = inputs;
  const auto options = options_of<oar_sigmoid_focal_loss_options>(analysis);
  const Real alpha = options.alpha;
  const Real gamma = options.gamma;
  const Real miss = y * sigmoid(-x) + (1 - y) * sigmoid(x);
  const Real power = std::pow(miss, gamma);
  // A power other than 2 magnifies the errors of its base and of that base's log.
  const Real error_growth = gamma == 2 || miss == 0 ? 1 : 1 + gamma * (1 - std::log(miss)) / 4;
  const Real focus = (power * error_growth + flushed(analysis)) / normalizer;
  const Real balance = alpha < 0 ? 1 : alpha * y + (1 - alpha) * (1 - y);
  if (std::isinf(x)) {
    const bool underflows = miss > 0 && power < 4 * analysis.compute.smallest_normal;
    return {underflows ? kOpen : 0, {balance * focus * miss, kOpen}};
  }
  const Real entropy = reference::logistic_term(x, y, 1, 1).loss;
  const Real lever = miss == 0 ? 0 : gamma * focus * (entropy / miss);
  const Real by_x = focus * miss + lever * (sigmoid(x) * sigmoid(-x) + flushed(analysis));
  const Real by_y = (alpha < 0 ? 0 : focus * entropy) + balance * (focus * abs(x) + lever);
  const bool is_open = gamma > 0 && gamma < 1 && miss < 4 * analysis.compute.smallest_normal;
  return {balance * focus * entropy, {balance * by_x, is_open ? kOpen : by_y}};
}

// `size` is infinite or NaN only where the exact result is, and then the device's must equal it.
Real bound_of(const Analysis& analysis, Real size, Real factor) {
  if (!std::isfinite(size)) return kNaN;
  return size >= analysis.compute.largest ? kUnspecified : analysis.declared(size * abs(factor));
}

template <Term (*kSizes)(const Inputs&, const Analysis&)>
void elementwise(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const reference::LossElements elements(call);
  const int loss = call.find("loss");
  const int first_gradient = call.find("grad_x");
  const bool reduced = call.arguments().reduction() != OAR_REDUCTION_NONE;
  Real total = 0;
  for (int64_t i = 0; i < call.rows(); ++i) {
    const Term sizes = kSizes(elements[i], analysis);
    const Real factor = (loss >= 0 ? 1 : call.get(0, i)) / elements.divisor();
    if (std::isfinite(sizes.loss)) total = std::min(total + sizes.loss, kOpen);
    if (!reduced) analysis.bounds.set(loss, i, bound_of(analysis, sizes.loss, 1));
    for (int k = 0; k < std::ssize(sizes.slopes); ++k) {
      analysis.bounds.set(first_gradient + k, i, bound_of(analysis, sizes.slopes.at(k), factor));
    }
  }
  if (reduced) analysis.bounds.set(loss, 0, bound_of(analysis, total, 1 / elements.divisor()));
}

// The divisor is a rounded sum of weights, and its error adds to that of every result.
void mean_over_weights(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const Arguments& arguments = call.arguments();
  if (arguments.reduction() != OAR_REDUCTION_MEAN || !call.has(call.find("weight"))) return;
  for (int output = arguments.op.input_count(); output < arguments.op.operand_count(); ++output) {
    for (int64_t i = 0; call.has(output) && i < arguments[output].size(); ++i) {
      analysis.bounds.set(output, i, 2 * analysis.declared(call.get(output, i)));
    }
  }
}

}  // namespace

void add_loss_rules(Rules& rules) {
  for (const char* op : {"mse_loss", "mse_loss_grad", "l1_loss", "l1_loss_grad"}) {
    rules[op] = mean_over_weights;
  }
  rules["soft_margin_loss"] = rules["soft_margin_loss_grad"] = elementwise<soft_margin_loss>;
  rules["hinge_embedding_loss"] = rules["hinge_embedding_loss_grad"] =
      elementwise<hinge_embedding_loss>;
  rules["margin_ranking_loss"] = rules["margin_ranking_loss_grad"] =
      elementwise<margin_ranking_loss>;
  rules["kl_div"] = rules["kl_div_grad"] = elementwise<kl_div>;
  rules["poisson_nll_loss"] = rules["poisson_nll_loss_grad"] = elementwise<poisson_nll_loss>;
  rules["gaussian_nll_loss"] = rules["gaussian_nll_loss_grad"] = elementwise<gaussian_nll_loss>;
  rules["log_loss"] = rules["log_loss_grad"] = elementwise<log_loss>;
  rules["sigmoid_focal_loss"] = rules["sigmoid_focal_loss_grad"] = elementwise<sigmoid_focal_loss>;
}

}  // namespace oar::conformance
