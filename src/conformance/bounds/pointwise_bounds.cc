// Error bounds for the pointwise losses whose results cancel.
#include "backends/reference/pointwise_losses.h"
#include "conformance/bounds/bounds.h"

namespace oar::conformance {
namespace {

using reference::Call;
using reference::sigmoid;
using reference::softplus;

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
  const int grad_x = call.arguments().op.find_operand(Role::kGradX);
  const bool has_upstream = call.arguments().op.find_operand(Role::kUpstream) >= 0;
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
  rules["binary_cross_entropy_grad"] = binary_cross_entropy_grad;
  rules["binary_cross_entropy_with_logits"] = logistic_gradients;
  rules["binary_cross_entropy_with_logits_grad"] = logistic_gradients;
}

}  // namespace oar::conformance
