// The activations that other formulas build on, and their gradients. See elementary.inc.

template <class V>
OAR_FORMULA V relu(V x) {
  return at_least(x, V(0));
}

template <class V>
OAR_FORMULA V relu_grad(V upstream, V y) {
  return select(y > 0, upstream, zero_if(y <= 0, y));
}

template <class V>
OAR_FORMULA V tanh(V x) {
  // t / (t + 2) with t = expm1(2 |x|) cannot pass 1, and is 1 well before |x| = 20.
  const V a = at_most(abs(x), V(20));
  const Exponent<V> e = nearest_exponent<0>(a + a);
  // One part of ln 2 is enough: its error grows as n, and its effect on the result falls as 2^-n.
  const V t = mul_add(e.power, expm1_reduced(mul_add(e.n, V(-kLn2), a + a)), e.power - 1);
  return with_sign_of(x, t / (t + 2));
}

template <class V>
OAR_FORMULA V tanh_grad(V upstream, V y) {
  return upstream * ((1 - y) * (1 + y));
}

// 1 / (1 + exp(-x)). At the upper clamp the power is infinite, and the result exactly 0.
template <class V>
OAR_FORMULA V sigmoid(V x) {
  const V t = at_most(at_least(-x, V(kExpFloor<V>)), V((kExponentBias<V> + 1) * kLn2));
  const Exponent<V> e = nearest_exponent<0>(t);
  const V r = mul_add(e.n, V(-kLn2Low<V>), mul_add(e.n, V(-kLn2High<V>), t));
  const V exp_r = mul_add(mul_add(exp_series(r), r, V(1)), r, V(1));
  return 1 / mul_add(e.power, exp_r, V(1));
}

template <class V>
OAR_FORMULA V sigmoid_grad(V upstream, V y) {
  return upstream * (y * (1 - y));
}

// softplus(x) - max(x, 0), which is the same for -x.
template <class V>
OAR_FORMULA V softplus_excess(V x) {
  return log_one_plus_fraction(exp_nonpositive(negative_abs(x)));
}

// ---- x sigmoid(u): silu has u = x, and gelu's tanh form a cubic ----

// The tails are a product of exp(-|u|) and something large, so they outlast it.
inline constexpr int kTailBoost = 24;
inline constexpr double kTailUnboost = 1.0 / (1 << kTailBoost);

template <class V>
OAR_FORMULA V boosted_tail(V u) {
  const V exponent = at_least(negative_abs(u), V(kExpFloor<V, kTailBoost>));
  return value_of(exp_parts_in_range<kTailBoost>(exponent));
}

// Beyond this every tail is 0. Clamping to it keeps an infinity from meeting that 0.
inline constexpr double kTailEnd = 1000;

template <class V>
OAR_FORMULA V clamp_to_tails(V x) {
  return at_most(at_least(x, V(-kTailEnd)), V(kTailEnd));
}

template <class V>
OAR_FORMULA V gated(V x, V u) {
  const V e = boosted_tail(u);
  const V tail = (at_least(x, V(-kTailEnd)) * e) * kTailUnboost;
  return select(x < 0, tail, x) / mul_add(e, V(kTailUnboost), V(1));
}

// The derivative, sigmoid(u) (1 + x u' sigmoid(-u)), from u and x u'.
template <class V>
OAR_FORMULA V gated_slope(V u, V x_slope) {
  const V e = boosted_tail(u);
  const V sum = mul_add(e, V(kTailUnboost), V(1));
  const V ratio = x_slope / sum;
  const V below = (e * (ratio + 1)) * kTailUnboost;
  const V above = mul_add(e * ratio, V(kTailUnboost), V(1));
  return select(u < 0, below, above) / sum;
}

template <class V>
OAR_FORMULA V silu(V x) {
  return gated(x, x);
}

template <class V>
OAR_FORMULA V silu_grad(V upstream, V x) {
  return upstream * gated_slope(x, clamp_to_tails(x));
}

// (1 + tanh(u / 2)) / 2 = sigmoid(u), with u = kGeluLinear x + kGeluCubic x^3.
inline constexpr double kGeluLinear = 1.5957691216057308;
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;

template <class V>
OAR_FORMULA V gelu_tanh(V x) {
  return gated(x, x * polynomial(x * x, kGeluLinear, kGeluCubic));
}

template <class V>
OAR_FORMULA V gelu_tanh_grad(V upstream, V unbounded_x) {
  const V x = clamp_to_tails(unbounded_x);
  const V u = x * polynomial(x * x, kGeluLinear, kGeluCubic);
  return upstream * gated_slope(u, x * polynomial(x * x, kGeluLinear, 3 * kGeluCubic));
}

// ---- Exact gelu. The normal tail beyond a is gaussian(a) / tail_denominator(a) ----

// Where exp(-a^2 / 2) reaches kExpFloor, and so is 0.
template <class V, int kBoost>
inline constexpr double kGaussianEnd = (kIsDouble<V> ? 37.66 : 13.27) + kBoost*(kIsDouble<V>
                                                                                    ? 0.0182
                                                                                    : 0.05);

// exp(-a^2 / 2) 2^kBoost. Rounding the square would cost up to 60 ULP in f32.
template <int kBoost, class V>
OAR_FORMULA ExpParts<V> gaussian(V a) {
  const V half = a * -0.5;
  const Exponent<V> exponent = nearest_exponent<kBoost>(half * a);
  return finish_exp(exponent, exact_mul_add(half, a, exponent.n * -kLn2High<V>));
}

inline constexpr double kSqrtTwoPi = 2.5066282746310005;

// tail_denominator is sqrt(2 pi) a + 2 - a N / D, and these are N and D. The fitted term is less
// than a fifth of the sum, which damps its rounding errors.
template <class V>
OAR_FORMULA Pair<V> tail_fit(V a) {
  if constexpr (kIsDouble<V>) {
    return {polynomial(a, 0.91085915302529485, 1.1550049492745051, 0.72588008697025985,
                       0.28816786958719426, 0.07824631841852811, 0.014829112225443333,
                       0.0019186464086175105, 0.00015603862043637225, 6.2050350485908537e-06),
            polynomial(a, 1.0, 1.5680190392410569, 1.2146521068371032, 0.59769080876921887,
                       0.20396251398817219, 0.049869015753124461, 0.0087377731343140797,
                       0.001061979328451253, 8.1907739335085802e-05, 3.1025175240629926e-06)};
  }
  return {polynomial(a, 0.910857856, 0.555435359, 0.155638501, 0.0189682543),
          polynomial(a, 1.0, 0.909755409, 0.391207486, 0.0896472558, 0.00948549621)};
}

// Most of the first term is 2 a, which is exact.
template <class V>
OAR_FORMULA V tail_denominator(V a) {
  const Pair<V> fit = tail_fit(a);
  return mul_add(a, V(2), mul_add(a, (V(kSqrtTwoPi) - 2) - fit.first / fit.second, V(2)));
}

// Multiplying through by D saves a division, which is slow on AVX-512, but rounds once more. Only
// here does gelu stay within 4 ULP.
template <class V>
inline constexpr bool kDividesOnce = kFusesMulAdd && !kIsDouble<V>;

// 2 / tail_denominator(a).
template <class V>
OAR_FORMULA V tail_ratio(V a) {
  if constexpr (!kDividesOnce<V>) return 2 / tail_denominator(a);
  const Pair<V> fit = tail_fit(a);
  const V slope = mul_add(fit.second, V(-kSqrtTwoPi), fit.first);
  return fit.second / mul_add(a * -0.5, slope, fit.second);
}

// Both forms avoid rounding 1 + excess by itself.
template <class V>
OAR_FORMULA V gelu(V x) {
  const V a = at_most(abs(x), V(kGaussianEnd<V, 0>));
  const ExpParts<V> e = gaussian<0>(a);
  if constexpr (kDividesOnce<V>) {
    const V scaled = (a * -0.5) * e.power;
    return mul_add(mul_add(scaled, e.excess, scaled), tail_ratio(a), relu(x));
  }
  const V factor = a / tail_denominator(a);
  return negated_mul_add(e.power, mul_add(factor, e.excess, factor), relu(x));
}

template <class V>
OAR_FORMULA V gelu_grad(V upstream, V x) {
  constexpr int kBoost = 8;
  const V a = at_most(abs(x), V(kGaussianEnd<V, kBoost>));
  const V factor = negated_mul_add(a, V(2 / kSqrtTwoPi), tail_ratio(a));
  const V below = (value_of(gaussian<kBoost>(a)) * factor) * (0.5 / (1 << kBoost));
  return upstream * select(x < 0, below, 1 - below);
}
