// Error bounds for the activations that need more than their declared ULPs: those whose terms
// cancel, or that magnify an earlier rounding error or an intermediate value flushed to 0.
#include <oarlock/activations.h>

#include <numbers>

#include "conformance/bounds/bounds.h"

namespace oar::conformance {
namespace {

using reference::Call;
using reference::sigmoid;
using reference::times;

// A factor c(x) that rises from 0 to 1.
struct Gate {
  Real value;
  Real slope;
  Real tail_error = 0;  // the relative error that a rounded argument causes in the tail

  // The slope of x c(x) is c(x) + x c'(x), whose terms cancel near its root.
  Real terms(Real x) const { return value + std::abs(times(x, slope)); }
};

Gate logistic_gate(const Analysis& /*analysis*/, Real x) {
  return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
}

Gate gelu_gate(const Analysis& analysis, Real x) {
  const Real scale = std::sqrt(8 / std::numbers::pi_v<Real>);
  if (analysis.exact.arguments().options<oar_gelu_options>().approximate == OAR_GELU_EXACT) {
    return {std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2, std::exp(-x * x / 2) * scale / 4};
  }
  // The tanh form is x sigmoid(u), and u takes four roundings to compute.
  const Real u = scale * (x + Real{0.044715L} * x * x * x);
  return {sigmoid(u), times(sigmoid(u) * sigmoid(-u), scale * (1 + 3 * Real{0.044715L} * x * x)),
          x < 0 && std::isfinite(x) ? 2 * analysis.epsilon() * -u : 0};
}

Gate mish_gate(const Analysis& /*analysis*/, Real x) {
  const Real inner = reference::softplus(x);
  return {std::tanh(inner), sigmoid(x) / (std::cosh(inner) * std::cosh(inner))};
}

using GateOf = Gate (*)(const Analysis&, Real);

// ---- Ops of one input. A rule gives the bound for the upstream gradient (or 1), x and result.
// ----

template <Real (*kRule)(const Analysis&, Real upstream, Real x, Real result)>
void each_element(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const int x = call.arguments().op.primary;
  for (int64_t i = 0; i < call.rows(); ++i) {
    const Real upstream = x == 0 ? 1 : std::abs(call.get(0, i));
    const Real result = std::abs(call.get(x + 1, i));
    analysis.bounds.set(x + 1, i, kRule(analysis, upstream, call.get(x, i), result));
  }
}

template <class Options>
Options options_of(const Analysis& analysis) {
  return analysis.exact.arguments().options<Options>();
}

bool is_gradient(const Analysis& analysis) { return analysis.exact.arguments().op.primary == 1; }

Real gelu(const Analysis& analysis, Real /*upstream*/, Real x, Real y) {
  return analysis.declared(y) + y * gelu_gate(analysis, x).tail_error;
}

template <GateOf kGate>
Real gated_slope(const Analysis& analysis, Real upstream, Real x, Real /*result*/) {
  const Gate gate = kGate(analysis, x);
  const Real terms = upstream * gate.terms(x);
  return analysis.declared(terms) + terms * gate.tail_error;
}

// Allows for exp(x) being flushed to 0 before it is multiplied by alpha and the upstream gradient.
Real elu_grad(const Analysis& analysis, Real upstream, Real /*x*/, Real result) {
  const Real alpha = std::abs(options_of<oar_elu_options>(analysis).alpha);
  return analysis.declared(result) + upstream * alpha * analysis.compute.smallest_normal;
}

Real selu_grad(const Analysis& analysis, Real upstream, Real /*x*/, Real result) {
  const auto options = options_of<oar_selu_options>(analysis);
  return analysis.declared(result) +
         upstream * std::abs(options.alpha * options.gamma) * analysis.compute.smallest_normal;
}

// The rounding error in u, which is x multiplied or divided by an option.
Real argument_error(const Analysis& analysis, Real u, double option) {
  if (std::abs(option) == 1) return 0;
  int exponent = 0;
  const bool exact = std::abs(std::frexp(option, &exponent)) == 0.5;
  return (exact ? 0 : analysis.epsilon() * std::abs(u)) + analysis.compute.ulp(0);
}

Real celu(const Analysis& analysis, Real upstream, Real x, Real result) {
  if (x > 0 || std::isinf(x)) return 0;
  const double alpha = options_of<oar_celu_options>(analysis).alpha;
  const Real u = x / alpha;
  if (std::exp(u) > analysis.compute.largest / 2) return kUnspecified;
  const Real factor = is_gradient(analysis) ? upstream : std::abs(alpha);
  return analysis.declared(result) + factor * std::exp(u) * argument_error(analysis, u, alpha);
}

Real softplus(const Analysis& analysis, Real upstream, Real x, Real result) {
  if (std::isinf(x)) return 0;
  const auto [size, beta, threshold] = options_of<oar_softplus_options>(analysis);
  const Real u = beta * x;
  const Real error = argument_error(analysis, u, beta);
  const bool overflows = std::abs(u) > analysis.compute.largest && threshold < 0;
  if (overflows || std::abs(u - threshold) < error) return kUnspecified;
  const Real factor = is_gradient(analysis) ? upstream : 1 / std::abs(beta);
  return analysis.declared(result) +
         factor * (sigmoid(-std::abs(u)) * error + analysis.compute.smallest_normal);
}

// Allows for the ends of the ramp being rounded to the compute type.
Real hardsigmoid(const Analysis& analysis, Real /*upstream*/, Real x, Real result) {
  const auto [size, alpha, beta] = options_of<oar_hardsigmoid_options>(analysis);
  if (alpha == 0) return 0;
  const auto rounded = [&](double corner) {
    return analysis.compute.digits < 53 ? static_cast<float>(corner) : corner;
  };
  const double root = -beta / alpha;
  if (!is_gradient(analysis)) {
    return analysis.declared(result) + 2 * std::abs(alpha * (rounded(root) - root));
  }
  for (const double corner : {root, (1 - beta) / alpha}) {
    if (x == rounded(corner) && x != corner) return kUnspecified;
  }
  return 0;
}

// ---- Ops of two inputs ----

void prelu_grad(const Analysis& analysis) {
  enum { kUpstream, kX, kWeight, kGradX, kGradWeight };
  const Call& call = analysis.exact;
  Row sizes(call.arguments()[kWeight].size(), 0);
  for (int64_t i = 0; i < call.rows(); ++i) {
    const Real x = call.get(kX, i);
    if (x < 0) sizes[call.broadcast_index(kWeight, i)] += std::abs(call.get(kUpstream, i) * x);
  }
  for (Real& size : sizes) {
    const Real terms = static_cast<Real>(call.rows()) / sizes.size();
    size = 4 * analysis.declared(size) + terms * 0x1p-53 * size;
  }
  analysis.bounds.set_elements(kGradWeight, sizes);
}

// The bound for factor * value. `size` is the sum of the absolute values of the terms of `value`.
Real product_bound(const Analysis& analysis, Real factor, Real value, Real size, Real tail_error) {
  const Real error = analysis.declared(size) + size * tail_error + analysis.compute.smallest_normal;
  if (std::isinf(factor)) return std::abs(value) <= error ? kUnspecified : 0;
  factor = std::abs(factor);
  return analysis.declared(factor * size) +
         factor * (size * tail_error + analysis.compute.smallest_normal);
}

// upstream * up, except that it is infinite whenever `up` is, even for an upstream of 0.
Real scaled_up(Real upstream, Real up) { return std::isinf(up) ? up : upstream * up; }

template <GateOf kGate>
void gated(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const int first = call.arguments().op.primary;
  for (int64_t i = 0; i < call.rows(); ++i) {
    const Real x = call.get(first, i);
    const Real up = call.get(first + 1, i);
    const Gate gate = kGate(analysis, x);
    const Real value = std::abs(times(x, gate.value));
    if (!is_gradient(analysis)) {
      analysis.bounds.set(2, i, product_bound(analysis, up, value, value, gate.tail_error));
      continue;
    }
    const Real upstream = call.get(0, i);
    const Real slope = gate.value + times(x, gate.slope);
    analysis.bounds.set(
        3, i,
        product_bound(analysis, scaled_up(upstream, up), slope, gate.terms(x), gate.tail_error));
    analysis.bounds.set(4, i, product_bound(analysis, upstream, value, value, gate.tail_error));
  }
}

void glu(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const int x = call.arguments().op.primary;
  const int64_t half = call.classes() / 2;
  for (int64_t row = 0; half > 0 && row < call.rows(); ++row) {
    Row bounds(is_gradient(analysis) ? 2 * half : half, 0);
    for (int64_t j = 0; j < half; ++j) {
      const Real up = call.get(x, row, j);
      const Gate gate = logistic_gate(analysis, call.get(x, row, half + j));
      const Real factor = is_gradient(analysis) ? call.get(0, row, j) : up;
      bounds[j] = product_bound(analysis, factor, gate.value, gate.value, 0);
      if (!is_gradient(analysis)) continue;
      bounds[half + j] = product_bound(analysis, scaled_up(factor, up), gate.slope, gate.slope, 0);
    }
    analysis.bounds.set_row(x + 1, row, bounds);
  }
}

}  // namespace

void add_activation_rules(Rules& rules) {
  rules["gelu"] = each_element<gelu>;
  rules["gelu_grad"] = each_element<gated_slope<gelu_gate>>;
  rules["silu_grad"] = each_element<gated_slope<logistic_gate>>;
  rules["mish_grad"] = each_element<gated_slope<mish_gate>>;
  rules["elu_grad"] = each_element<elu_grad>;
  rules["selu_grad"] = each_element<selu_grad>;
  rules["celu"] = rules["celu_grad"] = each_element<celu>;
  rules["softplus"] = rules["softplus_grad"] = each_element<softplus>;
  rules["hardsigmoid"] = rules["hardsigmoid_grad"] = each_element<hardsigmoid>;
  rules["prelu_grad"] = prelu_grad;
  rules["glu"] = rules["glu_grad"] = glu;
  rules["swiglu"] = rules["swiglu_grad"] = gated<logistic_gate>;
  rules["geglu"] = rules["geglu_grad"] = gated<gelu_gate>;
}

}  // namespace oar::conformance
