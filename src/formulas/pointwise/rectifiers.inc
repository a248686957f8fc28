// The activations that are made of straight pieces, and hardswish. See elementary.inc. Where one is
// flat, its gradient is 0 whatever the upstream.

template <class V>
OAR_FORMULA V clamped(V x, V low, V high) {
  return at_most(at_least(x, low), high);
}

template <class V>
OAR_FORMULA V hardtanh(V x, V low, V high) {
  return clamped(x, low, high);
}

template <class V>
OAR_FORMULA V hardtanh_grad(V upstream, V x, V low, V high) {
  return keeping_nan(x, zero_if((x <= low) | (high <= x), upstream));
}

template <class V>
OAR_FORMULA V relu6(V x) {
  return clamped(x, V(0), V(6));
}

template <class V>
OAR_FORMULA V relu6_grad(V upstream, V x) {
  return hardtanh_grad(upstream, x, V(0), V(6));
}

// The lowest value to let through, so that a weight of 0 times an infinity gives 0. For a constant
// weight this is computed once, which leaves fewer instructions in the loop than weighted() does.
template <class V>
OAR_FORMULA V lowest_for_weight(V weight) {
  constexpr double kLargest = kIsDouble<V> ? 0x1.fffffffffffffp1023 : 0x1.fffffep127;
  return select(weight == 0, V(-kLargest), V(-kInfinity));
}

template <class V>
OAR_FORMULA V leaky_relu(V x, V slope) {
  return select(x > 0, x, slope * at_least(x, lowest_for_weight(slope)));
}

template <class V>
OAR_FORMULA V leaky_relu_grad(V upstream, V x, V slope) {
  return keeping_nan(x, select(x > 0, upstream, upstream * slope));
}

template <class V>
OAR_FORMULA V prelu(V x, V weight) {
  return leaky_relu(x, weight);
}

// The gradient for x, and this element's term of the weight's.
template <class V>
OAR_FORMULA Pair<V> prelu_grad(V upstream, V x, V weight) {
  return {leaky_relu_grad(upstream, x, weight), zero_if(x > 0, weighted(upstream, x))};
}

template <class V>
OAR_FORMULA V threshold(V x, V limit, V value) {
  return select(x <= limit, value, x);
}

template <class V>
OAR_FORMULA V threshold_grad(V upstream, V x, V limit, V /*value*/) {
  return keeping_nan(x, zero_if(x <= limit, upstream));
}

template <class V>
OAR_FORMULA V hardshrink(V x, V lambd) {
  return zero_if(abs(x) <= lambd, x);
}

template <class V>
OAR_FORMULA V hardshrink_grad(V upstream, V x, V lambd) {
  return keeping_nan(x, zero_if(abs(x) <= lambd, upstream));
}

template <class V>
OAR_FORMULA V softshrink(V x, V lambd, V bias) {
  return zero_if(abs(x) <= lambd, x + select(x < 0, bias, -bias));
}

template <class V>
OAR_FORMULA V softshrink_grad(V upstream, V x, V lambd, V /*bias*/) {
  return hardshrink_grad(upstream, x, lambd);
}

// Where alpha x + beta is 0 and 1. Written as alpha (x - root) + rest, it does not cancel.
struct Ramp {
  double root;
  double rest;  // 0, unless the ramp is too flat to have a root in f32
  double low;
  double high;
};

inline Ramp ramp_of(double alpha, double beta) {
  if (alpha == 0) return {0, beta, 0, 0};
  const double root = -beta / alpha;
  const double top = (1 - beta) / alpha;
  const bool near = root > -0x1p100 && root < 0x1p100;
  return {near ? root : 0, near ? 0 : beta, alpha > 0 ? root : top, alpha > 0 ? top : root};
}

template <class V>
OAR_FORMULA V hardsigmoid(V x, V alpha, V root, V rest) {
  const V lowest = lowest_for_weight(alpha);
  return clamped(mul_add(alpha, clamped(x - root, lowest, -lowest), rest), V(0), V(1));
}

template <class V>
OAR_FORMULA V hardsigmoid_grad(V upstream, V x, V alpha, V low, V high) {
  return hardtanh_grad(upstream * alpha, x, low, high);
}

template <class V>
OAR_FORMULA V hardswish(V x) {
  const V bounded = at_least(x, V(-3));
  return bounded * (at_most(bounded + 3, V(6)) * (1.0 / 6));
}

template <class V>
OAR_FORMULA V hardswish_grad(V upstream, V x) {
  return zero_if(x <= -3, upstream * select(V(3) <= x, V(1), (x + 1.5) * (1.0 / 3)));
}
