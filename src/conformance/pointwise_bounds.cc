// The pointwise ops whose results cancel, or magnify the rounding of an argument.
#include <numbers>

#include "backends/reference/pointwise_losses.h"
#include "conformance/bounds.h"

namespace oar::conformance {
namespace {

using reference::Call;
using reference::sigmoid;
using reference::softplus;

bool is_tanh_form(const Call& call) {
  return call.arguments().options<oar_gelu_options>().approximate == OAR_GELU_TANH;
}

// The tanh form is x sigmoid(u). This is u, which takes four roundings to compute.
Real gelu_argument(Real x) {
  return std::sqrt(8 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x);
}

// The relative error that those roundings cause in the tail.
Real gelu_drift(const Analysis& analysis, Real x) {
  return x < 0 ? 2 * analysis.epsilon() * -gelu_argument(x) : 0;
}

void gelu(const Analysis& analysis) {
  if (!is_tanh_form(analysis.exact)) return;
  for (int64_t i = 0; i < analysis.exact.rows(); ++i) {
    const Real y = std::abs(analysis.exact.get(1, i));
    const Real drift = gelu_drift(analysis, analysis.exact.get(0, i));
    analysis.bounds.set(1, i, analysis.declared(y) + y * drift);
  }
}

// The slope of x gate(x) is gate(x) + x gate'(x), whose terms cancel near its root.
Real gated_terms(const Call& call, int64_t i, Real gate) {
  const Real first = call.get(0, i) * gate;
  return std::abs(first) + std::abs(call.get(2, i) - first);
}

void silu_grad(const Analysis& analysis) {
  for (int64_t i = 0; i < analysis.exact.rows(); ++i) {
    const Real gate = sigmoid(analysis.exact.get(1, i));
    analysis.bounds.set(2, i, analysis.declared(gated_terms(analysis.exact, i, gate)));
  }
}

void gelu_grad(const Analysis& analysis) {
  const bool tanh_form = is_tanh_form(analysis.exact);
  for (int64_t i = 0; i < analysis.exact.rows(); ++i) {
    const Real x = analysis.exact.get(1, i);
    const Real gate =
        tanh_form ? sigmoid(gelu_argument(x)) : std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2;
    const Real terms = gated_terms(analysis.exact, i, gate);
    const Real drift = tanh_form ? gelu_drift(analysis, x) : 0;
    analysis.bounds.set(2, i, analysis.declared(terms) + terms * drift);
  }
}

void binary_cross_entropy_grad(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const int grad_target = call.arguments().op.input_count() + 1;
  const reference::LossElements elements(call);
  for (int64_t i = 0; call.has(grad_target) && i < call.rows(); ++i) {
    const auto [x, y, weight, pos_weight] = elements[i];
    const Real factor = call.get(0, i) * weight / elements.divisor();
    const Real logs =
        reference::at_least(std::log(x), -100) + reference::at_least(std::log1p(-x), -100);
    analysis.bounds.set(grad_target, i, analysis.declared(factor * logs));
  }
}

// The gradients of the forward op, whose upstream is 1, or of the _grad op.
void logistic_gradients(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const int grad_x = call.arguments().op.find_operand("grad_x");
  const bool has_upstream = call.arguments().op.find_operand("upstream") >= 0;
  const reference::LossElements elements(call);
  for (int64_t i = 0; i < call.rows(); ++i) {
    if (elements.ignores(i)) continue;
    const auto [x, y, weight, pos_weight] = elements[i];
    const Real factor = (has_upstream ? call.get(0, i) : 1) * weight / elements.divisor();
    const Real x_terms = (1 - y) * sigmoid(x) + pos_weight * y * sigmoid(-x);
    analysis.bounds.set(grad_x, i, analysis.declared(factor * x_terms));
    if (!call.has(grad_x + 1)) continue;
    const Real target_terms = pos_weight * softplus(-x) + softplus(x);
    analysis.bounds.set(grad_x + 1, i, analysis.declared(factor * target_terms));
  }
}

}  // namespace

void add_pointwise_rules(Rules& rules) {
  rules["gelu"] = gelu;
  rules["gelu_grad"] = gelu_grad;
  rules["silu_grad"] = silu_grad;
  rules["binary_cross_entropy_grad"] = binary_cross_entropy_grad;
  rules["binary_cross_entropy_with_logits"] = logistic_gradients;
  rules["binary_cross_entropy_with_logits_grad"] = logistic_gradients;
}

}  // namespace oar::conformance
