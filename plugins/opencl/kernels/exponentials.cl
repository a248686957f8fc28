// The smooth activations that are not x times a gate. See terms.cl.

// In the _grad ops of these two, x is the saved output.
INLINE Terms tanh_of(V upstream, V x) {
  return unary(hyperbolic_tangent(x), upstream * ((1 - x) * (1 + x)));
}

INLINE Terms sigmoid(V upstream, V x) { return unary(logistic(x), upstream * (x * (1 - x))); }

// elu, selu and celu: gamma * x for x > 0, and otherwise depth * expm1(rate * x), where the rate is
// positive. `steepness` is depth * rate.
INLINE Terms exponential_unit(V upstream, V x, V gamma, V depth, V rate, V steepness) {
  return unary(x > 0 ? weighted(gamma, x) : depth * exp_minus_one(x * rate),
               upstream * (x > 0 ? gamma : steepness * exp_nonpositive(x * rate)));
}

// celu for alpha < 0, where the exponent u = rate * x is positive for negative x. We use expm1(u) =
// -expm1(-u) / exp(-u). Both parts are scaled by 4, so that the divisor underflows to 0 only where
// exp(u) overflows.
INLINE Terms growing_celu(V upstream, V x, V alpha, V rate) {
  const ExpParts e = boosted_exp_parts(-(x * rate), 2);
  const V inverse = fabs(value_of(e));
  return unary(x > 0 ? x : alpha * (mul_add(-e.power, e.excess, 4 - e.power) / inverse),
               weighted(upstream, x > 0 ? (V)1 : 4 / inverse));
}

// `width` is 1 / beta. The linear part comes from x itself, since beta x may overflow.
INLINE Terms softplus(V upstream, V x, V beta, V width, V limit) {
  const V u = x * beta;
  return unary(u > limit ? x : mul_add(softplus_excess(u), width, zero_if(u <= 0, x)),
               upstream * (u > limit ? (V)1 : logistic(u)));
}

INLINE Terms logsigmoid(V upstream, V x) {
  return unary(at_most(x, 0) - softplus_excess(x), upstream * logistic(-x));
}

INLINE Terms softsign(V upstream, V x) {
  const V a = at_most(fabs(x), 0x1p60f);  // beyond 2^60, a / (a + 1) rounds to 1
  const V sum = fabs(x) + 1;
  return unary(copysign(a / (a + 1), x), upstream / (sum * sum));
}

// x - tanh(x) cancels near 0, so we compute it from positive terms only. For |x| < 1 we truncate
// tanh's continued fraction, x / (1 + z / (3 + z / (5 + ...))) with z = x^2, and subtract it from x
// algebraically, which gives the rational function below.
INLINE Terms tanhshrink(V upstream, V x) {
  const V a = fabs(x);
  const V z = a * a;
#if IS_F64
  const V numerator = POLYNOMIAL_THEN(z, 218243025., 16081065., 289575., z + 1430);
  const V denominator =
      POLYNOMIAL_THEN(z, 654729075., 310134825., 18918900., POLYNOMIAL_3(z, 315315., 1485., 1.));
#else
  const V numerator = POLYNOMIAL_3(z, 3465., 189., 1.);
  const V denominator = POLYNOMIAL_4(z, 10395., 4725., 210., 1.);
#endif
  const V e = exp_nonpositive(a * -2);
  const V quotient = (a < 1 ? a * (z * numerator) : e + e) / (a < 1 ? denominator : e + 1);
  const V t = hyperbolic_tangent(x);
  return unary(copysign(positive_part(a - 1) + quotient, x), upstream * (t * t));
}
