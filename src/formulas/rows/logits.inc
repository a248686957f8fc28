// What happens to each logit: the scale, the soft cap and the exponential. See elementary.inc.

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

// exp(x) for a logit less its row's maximum. Rounding that difference has already cost up to |x| /
// 2 ULP, so in f32 this drops two steps, for an error of 2.2 + |x| / 20 ULP.
template <class V>
OAR_FORMULA V exp_of_gap(V gap) {
  if constexpr (kIsDouble<V> || !kFusesMulAdd) return exp_nonpositive(gap);
  const V x = at_least(gap, V(kExpFloor<V>));
  const Exponent<V> exponent = nearest_exponent<0>(x);
  const V r = mul_add(exponent.n, V(-kLn2), x);
  // The series is split in halves, since a loop that waits for one long chain leaves units idle.
  const V square = r * r;
  const V series = mul_add(polynomial(r, 0.0418905169, 0.00831319541), square,
                           polynomial(r, 0.499992281, 0.166671082));
  return mul_add(mul_add(series, square, r), exponent.power, exponent.power);
}
