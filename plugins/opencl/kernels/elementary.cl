// exp, log and tanh for the other formulas. We do not use the driver's: its exp and log may be off
// by 3 ULP and its tanh by 5, or be entirely wrong for large inputs. These use the same methods and
// coefficients as the cpu device.

#define kLn2 K(0.693147180559945309)
#if IS_F64
#define kFractionBits 52
#define kExponentBias 1023
#define kSmallestNormal DBL_MIN
// ln 2 in two parts. The first is short enough for its product with any exponent to be exact.
#define kLn2High 0x1.62e42feep-1
#define kLn2Low 0x1.a39ef35793c76p-33
#else
#define kFractionBits 23
#define kExponentBias 127
#define kSmallestNormal FLT_MIN
#define kLn2High 0x1.62e4p-1f
#define kLn2Low 0x1.7f7d1cp-20f
#endif

// Coefficients from the constant term up.
#define POLYNOMIAL_2(x, c, d) mul_add(K(d), x, K(c))
#define POLYNOMIAL_3(x, c, d, e) mul_add(POLYNOMIAL_2(x, d, e), x, K(c))
#define POLYNOMIAL_4(x, c, d, e, f) mul_add(POLYNOMIAL_3(x, d, e, f), x, K(c))
// The same, but the last coefficient is a vector that holds the higher terms of a longer
// polynomial.
#define POLYNOMIAL_THEN(x, c, d, e, rest) mul_add(mul_add(mul_add(rest, x, K(e)), x, K(d)), x, K(c))

// ---- exp(x) = 2^n exp(r), with x = n ln 2 + r and |r| <= ln 2 / 2 ----

// The value power * (1 + excess). Near x = 0 the power is 1 and the excess is expm1(x) in full
// precision, which callers use where exp(x) cancels against 1.
typedef struct {
  V power;
  V excess;
} ExpParts;

INLINE V value_of(ExpParts parts) { return mul_add(parts.power, parts.excess, parts.power); }

INLINE V expm1_reduced(V r) {
#if IS_F64
  V series = POLYNOMIAL_2(r, 2.5109146727838838e-08, 2.0891703123057875e-09);
  series = POLYNOMIAL_THEN(r, 2.4801587246060619e-05, 2.7557243866343479e-06,
                           2.7557345626227784e-07, series);
  series = POLYNOMIAL_THEN(r, 0.0083333333333214573, 0.0013888888888919646, 0.00019841269886506242,
                           series);
  series = POLYNOMIAL_THEN(r, 0.5, 0.16666666666666677, 0.041666666666666616, series);
#else
  const V series = POLYNOMIAL_THEN(r, 0.49999997, 0.166665435, 0.0416675061,
                                   POLYNOMIAL_2(r, 0.00836653914, 0.00138642022));
#endif
  return mul_add(r * r, series, r);
}

// Returns exp(a * b) * 2^boost, without rounding a * b first. That product must be at least
// exp_floor(boost), and small enough not to overflow. The boost keeps a tiny result from
// underflowing before the caller has multiplied it by something large. The caller then divides by
// 2^boost.
INLINE ExpParts exp_parts_of_product(V a, V b, int boost) {
  // `shifter` is so large that a sum with it has no fraction bits. Adding it therefore rounds a * b
  // / ln 2 to the integer n, and leaves the exponent field of 2^(n + boost) in the low bits.
  const real shifter = (real)((3L << (kFractionBits - 1)) + kExponentBias + boost);
  const V shifted = mul_add(a * b, K(1.44269504088896341), shifter);
  const V n = shifted - shifter;
  const V r = mul_add(n, -kLn2Low, mul_add(a, b, n * -kLn2High));
  const ExpParts parts = {as_V(as_Mask(shifted) << kFractionBits), expm1_reduced(r)};
  return parts;
}

// The lowest valid argument. There the power has an exponent field of 0, so exp gives exactly 0.
INLINE V exp_floor(int boost) { return (V)(-(kExponentBias + boost) * kLn2); }

// For any x below overflow, -inf and NaN included.
INLINE ExpParts boosted_exp_parts(V x, int boost) {
  return exp_parts_of_product(at_least(x, exp_floor(boost)), 1, boost);
}

INLINE ExpParts exp_parts(V x) { return boosted_exp_parts(x, 0); }
INLINE V exp_nonpositive(V x) { return value_of(exp_parts(x)); }

INLINE V exp_minus_one(V x) {
  const ExpParts e = exp_parts(x);
  return mul_add(e.power, e.excess, e.power - 1);
}

// ---- log(u) = k ln 2 + log(1 + f), with u = 2^k (1 + f) and 1 + f near 1 ----

// Returns the k above. u must be a normal number that is not near overflow.
INLINE Mask nearest_binade(V u) {
  return (as_Mask(u * K(1.4142135623730951)) >> kFractionBits) - kExponentBias;
}

INLINE V power_of_two(Mask k) { return as_V((k + kExponentBias) << kFractionBits); }

INLINE V finish_log(Mask k, V f) {
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f, which leaves the rounding errors in a small term.
  const V s = f / (f + 2);
  const V z = s * s;
#if IS_F64
  const V series = POLYNOMIAL_THEN(z, 0.6666666666666734, 0.39999999999416647, 0.28571428742033189,
                                   POLYNOMIAL_4(z, 0.22222198603712459, 0.18183562965573993,
                                                0.15314080804936661, 0.14795684405246345));
#else
  const V series = POLYNOMIAL_3(z, 0.666667759, 0.399775833, 0.298708081);
#endif
  return mul_add(convert_V(WIDE(convert_int)(k)), kLn2, mul_add(s, mul_add(z, series, -f), f));
}

// Returns log(u) for any u. The caller passes u - 1 as `excess`, which is used when u is near 1: if
// u is a rounded sum, the caller can compute u - 1 with the low bits that the sum has lost.
INLINE V logarithm_near(V u, V excess) {
  // A subnormal is read as an integer, since a device may flush it in arithmetic.
  const Mask bits = as_Mask(fabs(u));
  const Mask tiny = bits < as_Mask((V)kSmallestNormal);
  const V unit = power_of_two(kFractionBits);
  const V normal = tiny ? as_V(bits | as_Mask(unit)) - unit : u;
  // After the bits of sqrt(1/2) are subtracted, the exponent field is k. Taking k out of the
  // number's own exponent then leaves 1 + f.
  const Mask k = (as_Mask(normal) - as_Mask((V)K(0.70710678118654752))) >> kFractionBits;
  const V f = as_V(as_Mask(normal) - (k << kFractionBits)) - 1;
  const Mask exponent = k - (tiny & (kExponentBias - 1 + kFractionBits));
  const V result = finish_log(exponent, exponent == 0 ? excess : f);
  return bits == 0 ? (V)-kInfinity : nan_if(u < 0, u < kInfinity ? result : u);
}

INLINE V logarithm(V u) { return logarithm_near(u, u - 1); }

// log(1 + x), for x > -1 and not near overflow, or NaN.
INLINE V log_one_plus(V x) {
  // The rounded 1 + x only picks k; f comes from x itself.
  const Mask k = nearest_binade(x + 1);
  const V inverse = power_of_two(-k);
  return finish_log(k, mul_add(x, inverse, inverse - 1));
}

INLINE V hyperbolic_tangent(V x) {
  // tanh(|x|) = t / (t + 2) with t = expm1(2 |x|). This never exceeds 1, and rounds to 1 well
  // before |x| = 20, so we can clamp there.
  const V a = at_most(fabs(x), 20);
  const ExpParts e = exp_parts_of_product(a + a, 1, 0);
  const V t = mul_add(e.power, e.excess, e.power - 1);
  return copysign(t / (t + 2), x);
}
