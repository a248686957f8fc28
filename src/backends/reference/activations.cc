#include <numbers>

#include "backends/reference/families.h"

namespace oar::reference {
namespace {

constexpr Real kSqrtHalf = std::numbers::sqrt2_v<Real> / 2;
constexpr Real kInvSqrtTwoPi = std::numbers::inv_sqrtpi_v<Real> * kSqrtHalf;

Real normal_density(Real x) { return kInvSqrtTwoPi * std::exp(-x * x / 2); }

Real normal_cdf(Real x) {
  const Real t = -x * kSqrtHalf;
  const Real value = std::erfc(t) / 2;
  if (x > -8 || value == 0) return value;
  // The tail magnifies the rounding of t by x², which float64 would see. `excess` is t² - x² / 2.
  const Real square = t * t;
  const Real excess = std::fma(-x / 2, x, square) + std::fma(t, t, -square);
  return value + value * excess;
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the tail. These are 2u and its slope.
Real gelu_argument(Real x) { return 4 * kInvSqrtTwoPi * (x + 0.044715L * x * x * x); }
Real gelu_argument_slope(Real x) { return 4 * kInvSqrtTwoPi * (1 + 3 * 0.044715L * x * x); }

bool is_tanh_form(const Arguments& arguments) {
  return arguments.options<oar_gelu_options>().approximate == OAR_GELU_TANH;
}

Real gelu(Real x, const Arguments& arguments) {
  return times(x, is_tanh_form(arguments) ? sigmoid(gelu_argument(x)) : normal_cdf(x));
}

Real gelu_grad(Real upstream, Real x, const Arguments& arguments) {
  if (!is_tanh_form(arguments)) return times(upstream, normal_cdf(x) + times(x, normal_density(x)));
  const Real u = gelu_argument(x);
  return times(upstream, sigmoid(u) + times(x * gelu_argument_slope(x), sigmoid(u) * sigmoid(-u)));
}

// Calls a formula that may or may not want the call's options.
template <class Formula, class... Values>
Real evaluate(Formula formula, const Call& call, Values... values) {
  if constexpr (std::is_invocable_v<Formula, Values...>) {
    return formula(values...);
  } else {
    return formula(values..., call.arguments());
  }
}

// `forward` takes x; `gradient` takes the upstream gradient and the saved x or y.
template <class Forward, class Gradient>
void define(Definitions& ops, const std::string& name, Forward forward, Gradient gradient) {
  ops[name] = [forward](const Call& call) {
    for (int64_t i = 0; i < call.rows(); ++i) {
      call.set(1, i, evaluate(forward, call, call.get(0, i)));
    }
  };
  ops[name + "_grad"] = [gradient](const Call& call) {
    for (int64_t i = 0; i < call.rows(); ++i) {
      call.set(2, i, evaluate(gradient, call, call.get(0, i), call.get(1, i)));
    }
  };
}

}  // namespace

void define_activations(Definitions& ops) {
  define(
      ops, "relu", [](Real x) { return at_least(x, 0); },
      [](Real upstream, Real y) { return y > 0 ? upstream : (y <= 0 ? 0 : kNaN); });
  define(
      ops, "tanh", [](Real x) { return std::tanh(x); },
      [](Real upstream, Real y) { return times(upstream, (1 - y) * (1 + y)); });
  define(ops, "sigmoid", sigmoid,
         [](Real upstream, Real y) { return times(upstream, y * (1 - y)); });
  define(
      ops, "silu", [](Real x) { return times(x, sigmoid(x)); },
      [](Real upstream, Real x) {
        return times(upstream, times(sigmoid(x), 1 + times(x, sigmoid(-x))));
      });
  define(ops, "gelu", gelu, gelu_grad);
}

}  // namespace oar::reference
