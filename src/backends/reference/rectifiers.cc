// The activations that have kinks.
#include "backends/reference/activations.h"

namespace oar::reference {
namespace {

Real clamp(Real x, Real low, Real high) { return x < low ? low : (x > high ? high : x); }

// The gradient where a function is either flat or has this slope. A NaN input gives NaN.
Real unless_flat(bool is_flat, Real upstream, Real x, Real slope = 1) {
  return std::isnan(x) ? x : (is_flat ? 0 : times(upstream, slope));
}

// Rounds an option that is compared with x, or returned in its place, as the kernels round it.
Real rounded(const Arguments& arguments, double option) {
  return rounded_to(compute_type(arguments.primary().dtype), option);
}

Real leaky_relu(Real x, Real slope) { return x > 0 ? x : times(slope, x); }
Real leaky_relu_grad(Real upstream, Real x, Real slope) {
  return unless_flat(false, upstream, x, x > 0 ? 1 : slope);
}

void prelu(const Call& call) {
  for (int64_t i = 0; i < call.rows(); ++i) {
    call.set(2, i, leaky_relu(call.get(0, i), call.get(1, i)));
  }
}

void prelu_grad(const Call& call) {
  enum { kUpstream, kX, kWeight, kGradX, kGradWeight };
  Row sums(call.arguments()[kWeight].size(), 0);
  for (int64_t i = 0; i < call.rows(); ++i) {
    const Real upstream = call.get(kUpstream, i);
    const Real x = call.get(kX, i);
    if (!(x > 0)) sums[call.broadcast_index(kWeight, i)] += times(upstream, x);
    call.set(kGradX, i, leaky_relu_grad(upstream, x, call.get(kWeight, i)));
  }
  call.set_elements(kGradWeight, sums);
}

Real hardtanh(Real x, const Arguments& arguments) {
  const auto options = arguments.options<oar_hardtanh_options>();
  return clamp(x, rounded(arguments, options.min_val), rounded(arguments, options.max_val));
}

Real hardtanh_grad(Real upstream, Real x, const Arguments& arguments) {
  const auto options = arguments.options<oar_hardtanh_options>();
  const bool inside =
      x > rounded(arguments, options.min_val) && x < rounded(arguments, options.max_val);
  return unless_flat(!inside, upstream, x);
}

// Computed as alpha (x - root), so that the default ramp is exactly 0 at -3, although its alpha is
// a rounded 1/6.
Real hardsigmoid(Real x, const Arguments& arguments) {
  const auto [size, alpha, beta] = arguments.options<oar_hardsigmoid_options>();
  const double root = -beta / alpha;
  return clamp(std::isfinite(root) ? alpha * (x - root) : times(alpha, x) + beta, 0, 1);
}

Real hardsigmoid_grad(Real upstream, Real x, const Arguments& arguments) {
  const auto [size, alpha, beta] = arguments.options<oar_hardsigmoid_options>();
  const Real root = rounded(arguments, -beta / alpha);
  const Real top = rounded(arguments, (1 - beta) / alpha);
  const bool inside = alpha != 0 && x > std::min(root, top) && x < std::max(root, top);
  return unless_flat(!inside, upstream, x, alpha);
}

template <class Options>
bool is_shrunk(Real x, const Arguments& arguments) {
  return std::abs(x) <= rounded(arguments, arguments.options<Options>().lambd);
}

template <class Options>
Real shrink_grad(Real upstream, Real x, const Arguments& arguments) {
  return unless_flat(is_shrunk<Options>(x, arguments), upstream, x);
}

Real hardshrink(Real x, const Arguments& arguments) {
  return is_shrunk<oar_hardshrink_options>(x, arguments) ? 0 : x;
}

Real softshrink(Real x, const Arguments& arguments) {
  if (is_shrunk<oar_softshrink_options>(x, arguments)) return 0;
  const auto options = arguments.options<oar_softshrink_options>();
  const Real bias = rounded(arguments, std::isnan(options.bias) ? options.lambd : options.bias);
  return x < 0 ? x + bias : x - bias;
}

bool is_replaced(Real x, const Arguments& arguments) {
  return x <= rounded(arguments, arguments.options<oar_threshold_options>().threshold);
}

Real threshold(Real x, const Arguments& arguments) {
  const double value = arguments.options<oar_threshold_options>().value;
  return is_replaced(x, arguments) ? rounded(arguments, value) : x;
}

Real negative_slope(const Arguments& arguments) {
  return arguments.options<oar_leaky_relu_options>().negative_slope;
}

}  // namespace

void define_rectifiers(Definitions& ops) {
  define_activation(
      ops, "relu", [](Real x) { return at_least(x, 0); },
      [](Real upstream, Real y) { return y > 0 ? upstream : (y <= 0 ? 0 : kNaN); });
  define_activation(
      ops, "relu6", [](Real x) { return clamp(x, 0, 6); },
      [](Real upstream, Real x) { return unless_flat(x <= 0 || x >= 6, upstream, x); });
  define_activation(
      ops, "leaky_relu",
      [](Real x, const Arguments& arguments) { return leaky_relu(x, negative_slope(arguments)); },
      [](Real upstream, Real x, const Arguments& arguments) {
        return leaky_relu_grad(upstream, x, negative_slope(arguments));
      });
  define_activation(ops, "hardtanh", hardtanh, hardtanh_grad);
  define_activation(ops, "hardsigmoid", hardsigmoid, hardsigmoid_grad);
  define_activation(
      ops, "hardswish", [](Real x) { return times(x, clamp(x + 3, 0, 6) / 6); },
      [](Real upstream, Real x) {
        return unless_flat(x <= -3, upstream, x, x >= 3 ? 1 : (2 * x + 3) / 6);
      });
  define_activation(ops, "hardshrink", hardshrink, shrink_grad<oar_hardshrink_options>);
  define_activation(ops, "softshrink", softshrink, shrink_grad<oar_softshrink_options>);
  define_activation(ops, "threshold", threshold,
                    [](Real upstream, Real x, const Arguments& arguments) {
                      return unless_flat(is_replaced(x, arguments), upstream, x);
                    });
  ops["prelu"] = prelu;
  ops["prelu_grad"] = prelu_grad;
}

}  // namespace oar::reference
