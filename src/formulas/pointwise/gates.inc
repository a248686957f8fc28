// activation(gate) up. See elementary.inc. A gradient gives those of gate and of up, from one
// exponential.

template <class V>
OAR_FORMULA Pair<V> gate_gradients(V upstream, V up, V value, V slope) {
  return {upstream * (up * slope), upstream * value};
}

template <class V>
OAR_FORMULA V glu(V gate, V up) {
  return sigmoid(gate) * up;
}

template <class V>
OAR_FORMULA Pair<V> glu_grad(V upstream, V gate, V up) {
  const V e = exp_nonpositive(negative_abs(gate));
  const V larger = 1 / (e + 1);
  const V smaller = e * larger;
  return gate_gradients(upstream, up, select(gate < 0, smaller, larger), smaller * larger);
}

template <class V>
OAR_FORMULA V swiglu(V gate, V up) {
  return silu(gate) * up;
}

template <class V>
OAR_FORMULA Pair<V> swiglu_grad(V upstream, V gate, V up) {
  return gate_gradients(upstream, up, silu(gate), gated_slope(gate, clamp_to_tails(gate)));
}

template <class V>
OAR_FORMULA V geglu(V gate, V up) {
  return gelu(gate) * up;
}

template <class V>
OAR_FORMULA Pair<V> geglu_grad(V upstream, V gate, V up) {
  constexpr int kBoost = 8;
  constexpr double kUnboost = 0.5 / (1 << kBoost);  // and the ratio's factor of 2
  const V a = at_most(abs(gate), V(kGaussianEnd<V, kBoost>));
  const V density = value_of(gaussian<kBoost>(a));
  const V ratio = tail_ratio(a);
  const V value = negated_mul_add(density * (a * ratio), V(kUnboost), relu(gate));
  const V below = (density * negated_mul_add(a, V(2 / kSqrtTwoPi), ratio)) * kUnboost;
  return gate_gradients(upstream, up, value, select(gate < 0, below, 1 - below));
}

template <class V>
OAR_FORMULA V geglu_tanh(V gate, V up) {
  return gelu_tanh(gate) * up;
}

template <class V>
OAR_FORMULA Pair<V> geglu_tanh_grad(V upstream, V gate, V up) {
  const V x = clamp_to_tails(gate);
  const V u = x * polynomial(x * x, kGeluLinear, kGeluCubic);
  const V slope = gated_slope(u, x * polynomial(x * x, kGeluLinear, 3 * kGeluCubic));
  return gate_gradients(upstream, up, gated(gate, u), slope);
}
