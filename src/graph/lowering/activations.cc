#include <cmath>
#include <numbers>

#include "graph/lowering/call.h"

namespace oar::graph::lowering {
namespace {

struct Activation {
  Expr value;
  Expr slope;
};
using Formula = Activation (*)(const Expr& x, const Call& call);

Activation leaky(const Expr& x, const Expr& slope) {
  return {select(x > 0, x, times(slope, x)), select(x > 0, 1, keeping_nan(x, slope))};
}

Activation clamped(const Expr& x, double low, double high) {
  return {at_most(at_least(x, low), high),
          keeping_nan(x, select(x > low, select(x < high, 1, 0, x.dtype()), 0))};
}

// gain * x for x > 0, and otherwise depth * (exp(rate * x) - 1).
Activation exponential(const Expr& x, double gain, double depth, double rate) {
  // The second derivative jumps at 0. This select makes it 0 there, as PyTorch's is.
  const Expr exponent = select(equal(x, 0), 0, x * rate);
  return {select(x > 0, times(gain, x), depth * expm1(x * rate)),
          select(x > 0, gain, depth * rate * exp(exponent))};
}

Activation shrunk(const Expr& x, double lambd, double bias) {
  const Expr outside = abs(x) > lambd;
  return {select(outside, x - times(bias, sign(x)), keeping_nan(x, 0)),
          select(outside, 1, keeping_nan(x, 0))};
}

// x * sigmoid(u), where u is a function of x and `stretch` is x * du/dx.
Activation gated(const Expr& x, const Expr& u, const Expr& stretch) {
  return {times(x, sigmoid(u)), sigmoid(u) + times(stretch, sigmoid_slope(u))};
}

Activation silu(const Expr& x, const Call& /*call*/) { return gated(x, x, x); }

Activation gelu(const Expr& x, const Call& call) {
  if (call.integer("approximate") == OAR_GELU_EXACT) {
    return {times(x, normal_cdf(x)), normal_cdf(x) + times(x, normal_density(x))};
  }
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kLinear;
  return gated(x, x * (x * x * kCubic + kLinear), x * (x * x * (3 * kCubic) + kLinear));
}

Activation selu(const Expr& x, const Call& call) {
  const double gamma = call.real("gamma", 1);
  return exponential(x, gamma, gamma * call.real("alpha"), 1);
}

Activation scaled_softplus(const Expr& x, const Call& call) {
  const double beta = call.real("beta");
  const Expr u = x * beta;
  const Expr linear = u > call.real("threshold");
  // The linear part comes from x itself, since beta x may overflow.
  return {select(linear, x, select(u > 0, x, 0) + log1p(exp(-abs(u))) / beta),
          select(linear, 1, sigmoid(u))};
}

Activation softsign(const Expr& x, const Call& /*call*/) {
  const Expr a = at_most(abs(x), 0x1p60);  // beyond 2^60, a / (a + 1) rounds to 1
  const Expr size = sign(x) * x;           // as abs(x), but with PyTorch's slope of 0 at 0
  return {sign(x) * (a / (a + 1)), 1 / ((size + 1) * (size + 1))};
}

// With e = exp(x), tanh(softplus(x)) is n / (n + 2), where n = e (e + 2).
Activation mish(const Expr& x, const Call& /*call*/) {
  const Expr bounded = at_most(x, 22);  // beyond 22, the gate and the slope round to 1
  const Expr e = exp(bounded);
  const Expr n = e * (e + 2);
  const Expr gate = n / (n + 2);
  return {times(x, gate), gate + times(bounded, e * (e + 1) / (n + 2) * (4 / (n + 2)))};
}

Activation hardsigmoid(const Expr& x, const Call& call) {
  const double alpha = call.real("alpha");
  const double beta = call.real("beta");
  const Expr value = clamped(times(alpha, x) + beta, 0, 1).value;
  if (alpha == 0) return {value, keeping_nan(x, 0)};
  const double root = -beta / alpha;
  const double top = (1 - beta) / alpha;
  return {value, clamped(x, std::min(root, top), std::max(root, top)).slope * alpha};
}

Activation hardswish(const Expr& x, const Call& /*call*/) {
  return {times(x, clamped(x + 3, 0, 6).value / 6),
          keeping_nan(x, select(x > -3, select(x < 3, (x + 1.5) / 3, 1), 0))};
}

// x - tanh(x) cancels near 0. There we compute it as x r / (1 + r), which follows from tanh(x) = x
// / (1 + r) with the continued fraction r = x² / (3 + x² / (5 + ...)).
Activation tanhshrink(const Expr& x, const Call& /*call*/) {
  const int terms = x.dtype() == DType::kF64 ? 9 : 5;
  Expr r = 0;
  for (int n = terms; n > 0; --n) r = x * x / (r + (2 * n + 1));
  return {select(abs(x) < 1, x * r / (r + 1), x - tanh(x)), tanh(x) * tanh(x)};
}

Activation threshold(const Expr& x, const Call& call) {
  const Expr above = x > call.real("threshold");
  return {select(above, x, keeping_nan(x, call.real("value"))),
          select(above, 1, keeping_nan(x, 0))};
}

// Where a piecewise linear function is flat, its gradient is 0 whatever the upstream.
Expr through_flat(const Expr& upstream, const Expr& slope) {
  return select(equal(slope, 0), 0, upstream * slope);
}

// The same for a curve. Its slope may be 0 at a single point, where the gradient still has a
// derivative. So the product is replaced only where it is NaN.
Expr through_curve(const Expr& upstream, const Expr& slope) {
  const Expr product = upstream * slope;
  return select(equal(product, product), product, through_flat(upstream, slope));
}

void define(Rules& rules, const std::string& name, Formula formula,
            Expr (*chain)(const Expr& upstream, const Expr& slope) = times) {
  rules[name] = [formula](Call& call) { call.set("y", formula(call.get("x"), call).value); };
  rules[name + "_grad"] = [formula, chain](Call& call) {
    call.set("grad_x", chain(call.get("upstream"), formula(call.get("x"), call).slope));
  };
}

// For the activations whose gradient is computed from the output y, not from x.
void define(Rules& rules, const std::string& name, Expr (*forward)(const Expr& x),
            Expr (*gradient)(const Expr& upstream, const Expr& y)) {
  rules[name] = [forward](Call& call) { call.set("y", forward(call.get("x"))); };
  rules[name + "_grad"] = [gradient](Call& call) {
    call.set("grad_x", gradient(call.get("upstream"), call.get("y")));
  };
}

void define_gate(Rules& rules, const std::string& name, Formula formula) {
  rules[name] = rules[name + "_grad"] = [formula](Call& call) {
    const auto [value, slope] = formula(call.get("gate"), call);
    const Expr up = call.get("up");
    const Expr upstream = call.get_or("upstream", 1);
    call.set("y", value * up);
    call.set("grad_gate", upstream * (up * slope));
    call.set("grad_up", upstream * value);
  };
}

void prelu(Call& call) {
  const Expr x = call.get("x");
  const Expr weight = call.get("weight");
  const auto [value, slope] = leaky(x, weight);
  const Expr upstream = call.get_or("upstream", 1);
  call.set("y", value);
  call.set("grad_x", upstream * slope);
  call.set("grad_weight", sum_to(select(x > 0, 0, times(upstream, x)), weight.shape()));
}

void glu(Call& call) {
  const Expr x = call.get("x");
  const int axis = Rows(call, x).axis();
  const Expr up = half(x, axis, 0);
  const Expr gate = half(x, axis, 1);
  const Expr upstream = call.get_or("upstream", 1);
  call.set("y", up * sigmoid(gate));
  call.set("grad_x",
           concatenate(upstream * sigmoid(gate), upstream * (up * sigmoid_slope(gate)), axis));
}

void scale_gradient(Call& call) {
  const Expr product = call.get("x") * call.get("upstream");
  call.set("y", call.has("mask") ? select(call.raw("mask"), product, 0) : product);
}

}  // namespace

void add_activation_rules(Rules& rules) {
  using X = const Expr&;
  using C = const Call&;
  define(
      rules, "relu", [](X x) { return at_least(x, 0); },
      [](X upstream, X y) { return through_flat(upstream, step(y)); });
  define(rules, "tanh", tanh, [](X upstream, X y) { return times(upstream, (1 - y) * (1 + y)); });
  define(rules, "sigmoid", sigmoid, [](X upstream, X y) { return times(upstream, y * (1 - y)); });

  define(rules, "silu", silu);
  define(rules, "gelu", gelu);
  define(rules, "elu", selu);
  define(rules, "selu", selu);
  define(rules, "celu",
         [](X x, C call) { return exponential(x, 1, call.real("alpha"), 1 / call.real("alpha")); });
  define(rules, "softplus", scaled_softplus);
  define(rules, "softsign", softsign);
  define(rules, "mish", mish);
  define(rules, "logsigmoid", [](X x, C) { return Activation{-softplus(-x), sigmoid(-x)}; });
  define(rules, "tanhshrink", tanhshrink);
  define(rules, "leaky_relu", [](X x, C call) { return leaky(x, call.real("negative_slope")); });

  const auto relu6 = [](X x, C) { return clamped(x, 0, 6); };
  const auto hardtanh = [](X x, C call) {
    return clamped(x, call.real("min_val"), call.real("max_val"));
  };
  const auto hardshrink = [](X x, C call) { return shrunk(x, call.real("lambd"), 0); };
  const auto softshrink = [](X x, C call) {
    const double bias = call.real("bias");
    return shrunk(x, call.real("lambd"), std::isnan(bias) ? call.real("lambd") : bias);
  };
  define(rules, "relu6", relu6, through_flat);
  define(rules, "hardtanh", hardtanh, through_flat);
  define(rules, "hardsigmoid", hardsigmoid, through_flat);
  define(rules, "hardswish", hardswish, through_curve);
  define(rules, "hardshrink", hardshrink, through_flat);
  define(rules, "softshrink", softshrink, through_flat);
  define(rules, "threshold", threshold, through_flat);

  define_gate(rules, "swiglu", silu);
  define_gate(rules, "geglu", gelu);
  rules["prelu"] = rules["prelu_grad"] = prelu;
  rules["scale_gradient"] = scale_gradient;
  rules["glu"] = rules["glu_grad"] = glu;
}

}  // namespace oar::graph::lowering
