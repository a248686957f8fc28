#include "backends/reference/activations.h"

#include <numbers>

namespace oar::reference {
namespace {

constexpr Real kSqrtHalf = std::numbers::sqrt2_v<Real> / 2;
constexpr Real kInvSqrtTwoPi = std::numbers::inv_sqrtpi_v<Real> * kSqrtHalf;

Real normal_density(Real x) { return kInvSqrtTwoPi * std::exp(-x * x / 2); }

Real normal_cdf(Real x) {
  const Real t = -x * kSqrtHalf;
  const Real value = std::erfc(t) / 2;
  if (x > -8 || value == 0) return value;
  // In the tail, the rounding error of t grows by a factor of x², enough to show in float64. So it
  // is corrected to first order: `excess` is t² - x² / 2.
  const Real square = t * t;
  const Real excess = std::fma(-x / 2, x, square) + std::fma(t, t, -square);
  return value + value * excess;
}

constexpr Real kGeluCubic = 0.044715L;

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the tail. These are 2u and its slope.
Real gelu_argument(Real x) { return 4 * kInvSqrtTwoPi * (x + kGeluCubic * x * x * x); }
Real gelu_argument_slope(Real x) { return 4 * kInvSqrtTwoPi * (1 + 3 * kGeluCubic * x * x); }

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

Real silu(Real x) { return times(x, sigmoid(x)); }
Real silu_grad(Real upstream, Real x) {
  return times(upstream, times(sigmoid(x), 1 + times(x, sigmoid(-x))));
}

// gamma x above 0, and gamma alpha (exp(x / width) - 1) below.
struct ExponentialUnit {
  Real alpha;
  Real gamma;
  Real width;
};

template <class UnitOf>
void define_exponential_unit(Definitions& ops, const std::string& name, UnitOf unit_of) {
  define_activation(
      ops, name,
      [unit_of](Real x, const Arguments& arguments) {
        const auto [alpha, gamma, width] = unit_of(arguments);
        return times(gamma, x > 0 ? x : alpha * std::expm1(x / width));
      },
      [unit_of](Real upstream, Real x, const Arguments& arguments) {
        const auto [alpha, gamma, width] = unit_of(arguments);
        return times(upstream, gamma * (x > 0 ? 1 : alpha / width * std::exp(x / width)));
      });
}

Real scaled_softplus(Real x, const Arguments& arguments) {
  const auto [size, beta, threshold] = arguments.options<oar_softplus_options>();
  return beta * x > threshold ? x : softplus(beta * x) / beta;
}

Real scaled_softplus_grad(Real upstream, Real x, const Arguments& arguments) {
  const auto [size, beta, threshold] = arguments.options<oar_softplus_options>();
  return times(upstream, beta * x > threshold ? 1 : sigmoid(beta * x));
}

Real mish_grad(Real upstream, Real x) {
  const Real cosh = std::cosh(softplus(x));
  return times(upstream, std::tanh(softplus(x)) + times(x, sigmoid(x) / (cosh * cosh)));
}

// Near 0, x - tanh(x) cancels. There we use the series of x cosh(x) - sinh(x), whose terms all have
// one sign.
Real tanhshrink(Real x) {
  if (!(std::abs(x) < 1)) return x - std::tanh(x);
  Real sum = 0;
  Real power = x;  // x^(k + 1) / (k + 1)!
  for (int k = 2; k <= 24; k += 2) {
    power *= x * x / (k * (k + 1));
    sum += k * power;
  }
  return sum / std::cosh(x);
}

// activation(gate) * up, as a plain product: an infinity times 0 is NaN.
template <class Forward, class Gradient>
void define_gate(Definitions& ops, const std::string& name, Forward forward, Gradient gradient) {
  ops[name] = [forward](const Call& call) {
    for (int64_t i = 0; i < call.rows(); ++i) {
      call.set(2, i, evaluate(forward, call, call.get(0, i)) * call.get(1, i));
    }
  };
  ops[name + "_grad"] = [forward, gradient](const Call& call) {
    for (int64_t i = 0; i < call.rows(); ++i) {
      const Real upstream = call.get(0, i);
      const Real gate = call.get(1, i);
      call.set(3, i, upstream * call.get(2, i) * evaluate(gradient, call, Real{1}, gate));
      call.set(4, i, upstream * evaluate(forward, call, gate));
    }
  };
}

void glu(const Call& call) {
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row x = call.get_row(0, row);
    Row y(x.size() / 2);
    for (size_t j = 0; j < y.size(); ++j) y[j] = x[j] * sigmoid(x[y.size() + j]);
    call.set_row(1, row, y);
  }
}

void glu_grad(const Call& call) {
  const int64_t half = call.classes() / 2;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row x = call.get_row(1, row);
    Row gradient(x.size());
    for (int64_t j = 0; j < half; ++j) {
      gradient[j] = call.get(0, row, j) * sigmoid(x[half + j]);
      gradient[half + j] = gradient[j] * sigmoid(-x[half + j]) * x[j];
    }
    call.set_row(2, row, gradient);
  }
}

void scale_gradient(const Call& call) {
  enum { kX, kUpstream, kMask, kY };
  for (int64_t i = 0; i < call.rows(); ++i) {
    const bool kept = !call.has(kMask) || call.get(kMask, i) != 0;
    call.set(kY, i, kept ? call.get(kX, i) * call.get(kUpstream, i) : 0);
  }
}

}  // namespace

void define_activations(Definitions& ops) {
  define_rectifiers(ops);
  define_activation(
      ops, "tanh", [](Real x) { return std::tanh(x); },
      [](Real upstream, Real y) { return times(upstream, (1 - y) * (1 + y)); });
  define_activation(ops, "sigmoid", sigmoid,
                    [](Real upstream, Real y) { return times(upstream, y * (1 - y)); });
  define_activation(ops, "silu", silu, silu_grad);
  define_activation(ops, "gelu", gelu, gelu_grad);
  define_exponential_unit(ops, "elu", [](const Arguments& arguments) {
    return ExponentialUnit{arguments.options<oar_elu_options>().alpha, 1, 1};
  });
  define_exponential_unit(ops, "celu", [](const Arguments& arguments) {
    const Real alpha = arguments.options<oar_celu_options>().alpha;
    return ExponentialUnit{alpha, 1, alpha};
  });
  define_exponential_unit(ops, "selu", [](const Arguments& arguments) {
    const auto options = arguments.options<oar_selu_options>();
    return ExponentialUnit{options.alpha, options.gamma, 1};
  });
  define_activation(ops, "softplus", scaled_softplus, scaled_softplus_grad);
  define_activation(
      ops, "softsign",
      [](Real x) { return std::isinf(x) ? std::copysign(Real{1}, x) : x / (1 + std::abs(x)); },
      [](Real upstream, Real x) { return times(upstream, std::pow(1 + std::abs(x), -2)); });
  define_activation(
      ops, "mish", [](Real x) { return times(x, std::tanh(softplus(x))); }, mish_grad);
  define_activation(
      ops, "logsigmoid", [](Real x) { return -softplus(-x); },
      [](Real upstream, Real x) { return times(upstream, sigmoid(-x)); });
  define_activation(ops, "tanhshrink", tanhshrink, [](Real upstream, Real x) {
    return times(upstream, std::tanh(x) * std::tanh(x));
  });
  ops["scale_gradient"] = scale_gradient;
  ops["glu"] = glu;
  ops["glu_grad"] = glu_grad;
  define_gate(ops, "swiglu", silu, silu_grad);
  define_gate(ops, "geglu", gelu, gelu_grad);
}

}  // namespace oar::reference
