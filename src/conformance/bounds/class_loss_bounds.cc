// Error bounds for the losses with a class axis, other than cross-entropy, where their terms
// cancel.
#include <oarlock/loss_options.h>

#include "backends/reference/cross_entropy.h"
#include "conformance/bounds/bounds.h"

namespace oar::conformance {
namespace {

using reference::Call;
using reference::sigmoid;
using reference::times;

// The size of the gradient of a row's loss, in an op whose mean is over the rows.
Real upstream_of(const Call& call, int64_t row) {
  const bool is_mean = call.arguments().reduction() == OAR_REDUCTION_MEAN;
  const Real upstream = call.find("upstream") >= 0 ? std::abs(call.get(0, row)) : 1;
  return is_mean ? upstream / call.rows() : upstream;
}

// x may have both signs, so the sum over the rows can cancel.
void nll_loss(const Analysis& analysis) {
  const Call& call = analysis.exact;
  if (call.arguments().reduction() == OAR_REDUCTION_NONE) return;
  const reference::CrossEntropy shared(call);
  Real terms = 0;
  for (int64_t row = 0; row < call.rows(); ++row) {
    if (shared.ignores(row)) continue;
    const int64_t label = call.label(1, row);
    terms += std::abs(times(shared.weights()[label], call.get(0, row, label)));
  }
  analysis.bounds.set(call.find("loss"), 0, analysis.declared(terms / shared.divisor()));
}

void multi_margin_loss(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const auto options = call.arguments().options<oar_multi_margin_loss_options>();
  const auto p = static_cast<Real>(options.p);
  const bool reduced = options.reduction != OAR_REDUCTION_NONE;
  const Row weights = call.get_row(call.find("weight"), 0, 1);
  Real total = 0;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row x = call.get_row(call.find("x"), row);
    const int64_t label = call.label(call.find("target"), row);
    const Real weight = weights[label] / x.size();
    const Real factor = weight * upstream_of(call, row);
    Row bounds(x.size(), 0);
    Real terms = 0;
    Real slopes = 0;
    bool has_kink = false;
    for (int64_t j = 0; j < std::ssize(x); ++j) {
      const Real shortfall = x[j] - x[label] + options.margin;
      const Real size = std::abs(x[j] - x[label]) + std::abs(options.margin);
      const Real error = analysis.epsilon() * size;
      if (j == label || !std::isfinite(size) || shortfall < -error) continue;
      const Real highest = shortfall + error;
      const Real slope = p == 1 ? 1 : p * (p - 1) * std::pow(highest, p - 2) * size;
      const bool is_open = p == 1 && shortfall != 0 && shortfall <= error;
      terms += weight * p * std::pow(highest, p - 1) * size;
      slopes += slope;
      has_kink |= is_open;
      bounds[j] = is_open ? kUnspecified : analysis.declared(factor * slope);
    }
    bounds[label] = has_kink ? kUnspecified : analysis.declared(factor * slopes);
    analysis.bounds.set_row(call.find("grad_x"), row, bounds);
    if (!reduced) analysis.bounds.set(call.find("loss"), row, analysis.declared(terms));
    total += options.reduction == OAR_REDUCTION_MEAN ? terms / call.rows() : terms;
  }
  if (reduced) analysis.bounds.set(call.find("loss"), 0, analysis.declared(total));
}

void multilabel_soft_margin_loss(const Analysis& analysis) {
  const Call& call = analysis.exact;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row x = call.get_row(call.find("x"), row);
    const Row y = call.get_row(call.find("target"), row);
    Row bounds = call.get_row(call.find("weight"), row, 1);
    for (size_t j = 0; j < x.size(); ++j) {
      const Real terms = (1 - y[j]) * sigmoid(x[j]) + y[j] * sigmoid(-x[j]);
      bounds[j] = analysis.declared(upstream_of(call, row) * bounds[j] * terms / x.size());
    }
    analysis.bounds.set_row(call.find("grad_x"), row, bounds);
  }
}

}  // namespace

void add_class_loss_rules(Rules& rules) {
  rules["nll_loss"] = nll_loss;
  rules["multi_margin_loss"] = rules["multi_margin_loss_grad"] = multi_margin_loss;
  rules["multilabel_soft_margin_loss"] = rules["multilabel_soft_margin_loss_grad"] =
      multilabel_soft_margin_loss;
}

}  // namespace oar::conformance
