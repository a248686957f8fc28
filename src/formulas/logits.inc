// The per-element and per-row arithmetic of softmax and cross-entropy. See elementary.inc.

// Infinities pass both transforms unchanged, so that a masked class stays masked.
template <class V>
OAR_FORMULA V scaled_logit(V x, V scale) {
  return select(abs(x) == kInfinity, x, x * scale);
}

// `gain` is scale / cap.
template <class V>
OAR_FORMULA V capped_logit(V x, V gain, V cap) {
  return select(abs(x) == kInfinity, x, cap * tanh(x * gain));
}

// The derivative of capped_logit, over the scale. 1 - tanh^2 would cancel near the cap.
template <class V>
OAR_FORMULA V cap_slope(V x, V gain) {
  const V u = x * gain;
  const V e = zero_if(abs(x) == kInfinity, exp_nonpositive(negative_abs(u + u)));
  return (e * 4) / ((e + 1) * (e + 1));
}

// log(sum of exp(z - max)), from how many logits equal the maximum and the sum over the others.
// Kept apart, a confident row's tiny loss is not rounded away against the 1 of its maximum.
template <class V>
OAR_FORMULA V log_of_sum(V maxima, V others) {
  return log_one_plus(others + at_least(maxima - 1, V(0)));
}

// A row whose maximum is infinite has no probabilities.
template <class V>
OAR_FORMULA V log_sum_or_nan(V max, V log_sum) {
  return select(abs(max) == kInfinity, V(kNaN), log_sum);
}

// p (total + extra) - share, where the shares sum to `total`. If one class has all of the share and
// nearly all of p, the leading terms cancel exactly and the small remainder keeps its precision.
template <class V>
OAR_FORMULA V probability_minus_share(ExpParts<V> p, V share, V total, V extra) {
  return mul_add(p.power, mul_add(p.excess, total + extra, extra), mul_add(p.power, total, -share));
}
