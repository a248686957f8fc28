// The smooth activations beyond those of activations.inc. See elementary.inc.

// For x <= 0, -inf and NaN included.
template <class V>
OAR_FORMULA V expm1_nonpositive(V x) {
  const ExpParts<V> parts = exp_parts(x);
  return mul_add(parts.power, parts.excess, parts.power - 1);
}

template <class V>
OAR_FORMULA V elu(V x, V alpha) {
  return select(x > 0, x, alpha * expm1_nonpositive(x));
}

template <class V>
OAR_FORMULA V elu_grad(V upstream, V x, V alpha) {
  return upstream * select(x > 0, V(1), alpha * exp_nonpositive(x));
}

// `depth` is alpha gamma.
template <class V>
OAR_FORMULA V selu(V x, V depth, V gamma) {
  return select(x > 0, weighted(gamma, x), depth * expm1_nonpositive(x));
}

template <class V>
OAR_FORMULA V selu_grad(V upstream, V x, V depth, V gamma) {
  return upstream * select(x > 0, gamma, depth * exp_nonpositive(x));
}

// For alpha > 0. `rate` is 1 / alpha.
template <class V>
OAR_FORMULA V celu(V x, V alpha, V rate) {
  return select(x > 0, x, alpha * expm1_nonpositive(x * rate));
}

template <class V>
OAR_FORMULA V celu_grad(V upstream, V x, V /*alpha*/, V rate) {
  return upstream * select(x > 0, V(1), exp_nonpositive(x * rate));
}

// 4 exp(-u) for u >= 0, which is 0 only where exp(u) overflows.
template <class V>
OAR_FORMULA ExpParts<V> quadruple_inverse_exp(V u) {
  return exp_parts_in_range<2>(at_least(-u, V(kExpFloor<V, 2>)));
}

// For alpha < 0 the exponential grows: expm1(u) = -expm1(-u) / exp(-u).
template <class V>
OAR_FORMULA V growing_celu(V x, V alpha, V rate) {
  const ExpParts<V> e = quadruple_inverse_exp(x * rate);
  const V growth = negated_mul_add(e.power, e.excess, 4 - e.power) / abs(value_of(e));
  return select(x > 0, x, alpha * growth);
}

template <class V>
OAR_FORMULA V growing_celu_grad(V upstream, V x, V /*alpha*/, V rate) {
  const V growth = 4 / abs(value_of(quadruple_inverse_exp(x * rate)));
  return weighted(upstream, select(x > 0, V(1), growth));
}

// `width` is 1 / beta. The linear part comes from x itself, since beta x may overflow.
template <class V>
OAR_FORMULA V softplus(V x, V beta, V width, V limit) {
  const V u = x * beta;
  return select(u > limit, x, mul_add(softplus_excess(u), width, zero_if(u <= 0, x)));
}

template <class V>
OAR_FORMULA V softplus_grad(V upstream, V x, V beta, V /*width*/, V limit) {
  const V u = x * beta;
  return upstream * select(u > limit, V(1), sigmoid(u));
}

template <class V>
OAR_FORMULA V logsigmoid(V x) {
  return at_most(x, V(0)) - softplus_excess(x);
}

template <class V>
OAR_FORMULA V logsigmoid_grad(V upstream, V x) {
  return upstream * sigmoid(-x);
}

template <class V>
OAR_FORMULA V softsign(V x) {
  const V a = at_most(abs(x), V(0x1p60));  // the quotient is 1 by then
  return with_sign_of(x, a / (a + 1));
}

template <class V>
OAR_FORMULA V softsign_grad(V upstream, V x) {
  const V sum = abs(x) + 1;
  return upstream / (sum * sum);
}

// ---- mish. With e = exp(x), tanh(softplus(x)) = e (e + 2) / (e (e + 2) + 2). ----

// From here on, that quotient and mish's slope round to 1.
inline constexpr double kMishEnd = 22;

template <class V>
struct MishParts {
  V x;            // clamped
  V e;            // boosted
  V sum;          // e + 2
  V denominator;  // e (e + 2) + 2
};

template <class V>
OAR_FORMULA MishParts<V> mish_parts(V unbounded_x) {
  const V x = at_most(at_least(unbounded_x, V(kExpFloor<V, kTailBoost>)), V(kMishEnd));
  const V e = value_of(exp_parts_in_range<kTailBoost>(x));
  const V sum = mul_add(e, V(kTailUnboost), V(2));
  return {x, e, sum, mul_add(e * sum, V(kTailUnboost), V(2))};
}

template <class V>
OAR_FORMULA V mish(V x) {
  const MishParts<V> parts = mish_parts(x);
  const V gate = (parts.e * parts.sum) / parts.denominator;
  return select(x > kMishEnd, x, (parts.x * gate) * kTailUnboost);
}

// The slope is e (e + 2 + 4 x (e + 1) / denominator) / denominator.
template <class V>
OAR_FORMULA V mish_grad(V upstream, V x) {
  const MishParts<V> parts = mish_parts(x);
  const V ratio = mul_add(parts.e, V(4 * kTailUnboost), V(4)) / parts.denominator;
  const V slope = (parts.e * mul_add(parts.x, ratio, parts.sum)) / parts.denominator;
  return upstream * (slope * kTailUnboost);
}

// x - tanh(x) as a sum of positive terms. Below 1 that is a convergent of tanh's continued
// fraction, x / (1 + z / (3 + z / (5 + ...))) with z = x^2, taken from x.
template <class V>
OAR_FORMULA V tanhshrink(V x) {
  const V a = abs(x);
  const V z = a * a;
  const V numerator = kIsDouble<V> ? polynomial(z, 218243025, 16081065, 289575, 1430, 1)
                                   : polynomial(z, 3465, 189, 1);
  const V denominator = kIsDouble<V>
                            ? polynomial(z, 654729075, 310134825, 18918900, 315315, 1485, 1)
                            : polynomial(z, 10395, 4725, 210, 1);
  const V e = exp_nonpositive(a * -2);
  const V quotient = select(a < 1, a * (z * numerator), e + e) / select(a < 1, denominator, e + 1);
  return with_sign_of(x, relu(a - 1) + quotient);
}

template <class V>
OAR_FORMULA V tanhshrink_grad(V upstream, V x) {
  const V t = tanh(x);
  return upstream * (t * t);
}
