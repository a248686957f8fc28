// Binary cross-entropy, and the losses that are built on it. See terms.cl.

#define kLogFloor -100

INLINE Terms binary_cross_entropy(V upstream, V p, V target, V weight) {
  const V log_yes = at_least(logarithm(p), kLogFloor);
  const V log_no = p == 1 ? (V)kLogFloor : log_one_plus(-p);
  return binary(mul_add(-weight, mul_add(target, log_yes, (1 - target) * log_no), 0),
                upstream * weight * ((p - target) / at_least(p * (1 - p), K(1e-12))),
                upstream * weight * (log_no - log_yes));
}

// Returns negative * softplus(x) + positive * softplus(-x).
INLINE V softplus_pair(V x, V negative, V positive) {
  const V slope = x > 0 ? negative : positive;
  return mul_add(negative + positive, softplus_excess(x), zero_if(slope == 0, slope * fabs(x)));
}

// Targets equal to `ignored` add nothing. To ignore none, the host passes NaN, which equals
// nothing.
INLINE Terms logistic_loss(V upstream, V x, V target, V weight, V pos_weight, V ignored) {
  const V negative = weight * (1 - target);
  const V positive = weight * pos_weight * target;
  // Computing sigmoid(x) - target directly would lose precision when the two are nearly equal.
  const V e = exp_nonpositive(-fabs(x));
  const V slope =
      (x < 0 ? mul_add(negative, e, -positive) : mul_add(-positive, e, negative)) / (e + 1);
  const V factor = upstream * weight;
  const Mask absent = target == ignored;
  return binary(zero_if(absent, softplus_pair(x, negative, positive)),
                zero_if(absent, upstream * slope),
                zero_if(absent, softplus_pair(x, -factor, factor * pos_weight)));
}

// What one element adds to the divisor of a mean. If `counts` is 0, x is a weight and is added
// itself. Otherwise x is a target, and adds 1 unless it is ignored.
INLINE Terms divisor_term(V upstream, V x, V counts, V ignored) {
  return unary(counts == 0 ? x : one_if(x != ignored), 0);
}

INLINE Terms sigmoid_focal_loss(V upstream, V x, V target, V normalizer, V positive, V negative,
                                V gamma) {
  const V e = exp_nonpositive(-fabs(x));
  const V larger = 1 / (e + 1);
  const V yes = x < 0 ? e * larger : larger;
  const V no = x < 0 ? larger : e * larger;
  const V rest = 1 - target;
  const V miss = mul_add(target, no, rest * yes);  // 1 - p_t, which would cancel as written
  const V entropy = softplus_pair(x, rest, target);

  V focus = miss * miss;
  V lever = (miss + miss) * entropy;  // the entropy times the slope of the focus
  if (gamma.s0 != 2) {
    const V root = root_of_exp(weighted(gamma, logarithm(miss)));
    focus = root * root;
    lever = weighted(gamma * focus, zero_if(miss == 0, entropy / miss));
  }
  const V unit = 1 / normalizer;
  const V balance = mul_add(target, positive, rest * negative) * unit;
  const V focused = weighted(focus, entropy);
  const V slope = mul_add(focus, mul_add(-target, no, rest * yes),
                          weighted((rest - target) * (yes * no), lever));
  const V target_slope = mul_add((positive - negative) * unit, focused,
                                 balance * mul_add(-focus, x, lever * (no - yes)));
  return binary(weighted(balance, focused), upstream * (balance * slope), upstream * target_slope);
}
