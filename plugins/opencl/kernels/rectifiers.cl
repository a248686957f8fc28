// The piecewise linear activations, and hardswish. See terms.cl. Where one is flat, its gradient is
// 0 even if the upstream gradient is infinite or NaN.

// In relu_grad, x is the saved output.
INLINE Terms relu(V upstream, V x) { return unary(positive_part(x), if_positive(x, upstream)); }

INLINE Terms hardtanh(V upstream, V x, V low, V high) {
  return unary(clamped(x, low, high), keeping_nan(x, zero_if((x <= low) | (high <= x), upstream)));
}

INLINE Terms leaky_relu(V upstream, V x, V slope) {
  return unary(x > 0 ? x : weighted(slope, x), keeping_nan(x, x > 0 ? upstream : upstream * slope));
}

// An element's term in the gradient of prelu's weight.
INLINE Terms prelu_weight_term(V unused, V x, V upstream) {
  return unary(zero_if(x > 0, weighted(upstream, x)), 0);
}

INLINE Terms threshold(V upstream, V x, V limit, V value) {
  return unary(x <= limit ? value : x, keeping_nan(x, zero_if(x <= limit, upstream)));
}

INLINE Terms shrink(V upstream, V x, V lambd, V bias) {
  const Mask flat = fabs(x) <= lambd;
  return unary(zero_if(flat, x + (x < 0 ? bias : -bias)), keeping_nan(x, zero_if(flat, upstream)));
}

// alpha * x + beta would cancel near its root, so it is written as alpha * (x - root) + rest. The
// result is unclamped for x between `low` and `high`.
INLINE Terms hardsigmoid(V upstream, V x, V alpha, V root, V rest, V low, V high) {
  return unary(clamped(weighted(alpha, x - root) + rest, 0, 1),
               hardtanh(upstream * alpha, x, low, high).gradients[0]);
}

INLINE Terms hardswish(V upstream, V x) {
  const V bounded = at_least(x, -3);
  const V slope = x >= 3 ? (V)1 : (x + 1.5f) * K(0.333333333333333333);
  return unary(bounded * (at_most(bounded + 3, 6) * K(0.166666666666666667)),
               zero_if(x <= -3, upstream * slope));
}
