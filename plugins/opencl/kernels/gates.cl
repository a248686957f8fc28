// The activations that are x times a gate, and their products with a second input. See terms.cl.

// For very negative x, these activations are a tiny exponential times something large, and the
// product can be representable after the exponential alone has underflowed. So we scale the
// exponential by 2^kTailBoost, and undo that after the multiplication.
#define kTailBoost 24
#define kTailUnboost 0x1p-24f

// Beyond this magnitude the exponential is 0. Clamping x to it avoids infinity * 0, which is NaN.
#define kTailEnd 1000

// Returns x * sigmoid(u), where u is a function of x and `x_slope` is x * du/dx. The derivative is
// sigmoid(u) * (1 + x_slope * sigmoid(-u)).
INLINE Terms gated(V upstream, V x, V u, V x_slope) {
  const V e = value_of(boosted_exp_parts(-fabs(u), kTailBoost));
  const V sum = mul_add(e, kTailUnboost, 1);
  const V tail = (at_least(x, -kTailEnd) * e) * kTailUnboost;
  const V ratio = x_slope / sum;
  const V below = (e * (ratio + 1)) * kTailUnboost;
  const V above = mul_add(e * ratio, kTailUnboost, 1);
  return unary((x < 0 ? tail : x) / sum, upstream * ((u < 0 ? below : above) / sum));
}

INLINE Terms silu(V upstream, V x) {
  return gated(upstream, x, x, clamped(x, -kTailEnd, kTailEnd));
}

// (1 + tanh(u / 2)) / 2 = sigmoid(u), where u is a cubic in x.
INLINE Terms gelu_tanh(V upstream, V x) {
  const V c = clamped(x, -kTailEnd, kTailEnd);
  return gated(upstream, x, c * POLYNOMIAL_2(c * c, 1.5957691216057308, 0.07135481627260025),
               c * POLYNOMIAL_2(c * c, 1.5957691216057308, 0.21406444881780075));
}

// Returns the D(a) for which the normal distribution's tail beyond a is exp(-a^2 / 2) / D(a). The
// term with the fitted rational function is less than a fifth of D(a), so its rounding errors have
// little effect.
INLINE V tail_denominator(V a) {
#if IS_F64
  V above = POLYNOMIAL_3(a, 0.0019186464086175105, 0.00015603862043637225, 6.2050350485908537e-06);
  above = POLYNOMIAL_THEN(a, 0.28816786958719426, 0.07824631841852811, 0.014829112225443333, above);
  above = POLYNOMIAL_THEN(a, 0.91085915302529485, 1.1550049492745051, 0.72588008697025985, above);
  V below = POLYNOMIAL_4(a, 0.0087377731343140797, 0.001061979328451253, 8.1907739335085802e-05,
                         3.1025175240629926e-06);
  below = POLYNOMIAL_THEN(a, 0.59769080876921887, 0.20396251398817219, 0.049869015753124461, below);
  below = POLYNOMIAL_THEN(a, 1.0, 1.5680190392410569, 1.2146521068371032, below);
#else
  const V above = POLYNOMIAL_4(a, 0.910857856, 0.555435359, 0.155638501, 0.0189682543);
  const V below = POLYNOMIAL_THEN(a, 1.0, 0.909755409, 0.391207486,
                                  POLYNOMIAL_2(a, 0.0896472558, 0.00948549621));
#endif
  return mul_add(a, K(2.5066282746310005), mul_add(-a, above / below, 2));
}

INLINE Terms gelu(V upstream, V x) {
  // At this bound -a^2 / 2 reaches exp_floor(8), so the exponential is 0.
  const V a = at_most(fabs(x), IS_F64 ? K(37.8056) : K(13.67));
  const ExpParts e = exp_parts_of_product(a * -0.5f, a, 8);
  const V denominator = tail_denominator(a), factor = a / denominator;
  const V below = (value_of(e) * mul_add(a, -K(0.3989422804014327), 1 / denominator)) * 0x1p-8f;
  // We avoid value_of(e) here: its extra rounding would take the float64 error past 4 ULP.
  return unary(mul_add(e.power * mul_add(factor, e.excess, factor), -0x1p-8f, positive_part(x)),
               upstream * (x < 0 ? below : 1 - below));
}

// With e = exp(x), tanh(softplus(x)) = e (e + 2) / (e (e + 2) + 2).
INLINE Terms mish(V upstream, V x) {
  const real end = 22;  // from here on, that quotient and the slope round to 1
  const V c = clamped(x, exp_floor(kTailBoost), end);
  const V e = value_of(exp_parts_of_product(c, 1, kTailBoost));
  const V sum = mul_add(e, kTailUnboost, 2);
  const V denominator = mul_add(e * sum, kTailUnboost, 2);
  const V ratio = mul_add(e, 4 * kTailUnboost, 4) / denominator;
  return unary(x > end ? x : (c * ((e * sum) / denominator)) * kTailUnboost,
               upstream * (((e * mul_add(c, ratio, sum)) / denominator) * kTailUnboost));
}

// Multiplies an activation by `up`. `activation` must have been computed with an upstream of 1.
INLINE Terms times_up(V upstream, Terms activation, V up) {
  return binary(activation.value * up, upstream * (up * activation.gradients[0]),
                upstream * activation.value);
}

// glu's gate is its second half.
INLINE Terms glu(V upstream, V up, V gate) {
  const V e = exp_nonpositive(-fabs(gate));
  const V larger = 1 / (e + 1);
  const Terms terms =
      times_up(upstream, unary(gate < 0 ? e * larger : larger, e * larger * larger), up);
  return binary(terms.value, terms.gradients[1], terms.gradients[0]);
}

INLINE Terms swiglu(V upstream, V gate, V up) { return times_up(upstream, silu(1, gate), up); }
INLINE Terms geglu(V upstream, V gate, V up) { return times_up(upstream, gelu(1, gate), up); }

INLINE Terms geglu_tanh(V upstream, V gate, V up) {
  return times_up(upstream, gelu_tanh(1, gate), up);
}
