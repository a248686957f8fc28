// exp and log, for the other formulas.
//
// The fragments in this folder have no include guard and include nothing: a back end includes them
// once for each of its vector types V. It supplies OAR_FORMULA, arithmetic, comparisons,
// kFusesMulAdd, and the primitives listed in backends/cpu/simd/vec-inl.h. Formulas never branch on
// data. They keep their accuracy where mul_add rounds twice. tools/fit_formulas.py makes the
// coefficients.

template <class V>
inline constexpr bool kIsDouble = sizeof(typename V::Scalar) == 8;
template <class V>
inline constexpr int kFractionBits = kIsDouble<V> ? 52 : 23;
template <class V>
inline constexpr int kExponentBias = kIsDouble<V> ? 1023 : 127;

inline constexpr double kInfinity = __builtin_huge_val();
inline constexpr double kNaN = __builtin_nan("");
inline constexpr double kLn2 = 0.693147180559945309;

// Coefficients from the constant term up.
template <class V, class... Higher>
OAR_FORMULA V polynomial(V x, double constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return V(constant);
  } else {
    return mul_add(polynomial(x, higher...), x, V(constant));
  }
}

// A product in which 0 beats an infinity, though not a NaN.
template <class V>
OAR_FORMULA V weighted(V weight, V value) {
  return weight * zero_if((weight == 0) & (abs(value) == kInfinity), value);
}

// `value`, unless x is NaN.
template <class V>
OAR_FORMULA V keeping_nan(V x, V value) {
  return select(x == x, value, x);  // NOLINT(misc-redundant-expression)
}

// The results of a formula that has two.
template <class V>
struct Pair {
  V first;
  V second;
};

// ---- exp(x) = 2^n exp(r), with x = n ln 2 + r and |r| <= ln 2 / 2 ----

// ln 2 in two parts. The first is short enough for its product with any n to be exact.
template <class V>
inline constexpr double kLn2High = kIsDouble<V> ? 0x1.62e42feep-1 : 0x1.62e4p-1;
template <class V>
inline constexpr double kLn2Low = kIsDouble<V> ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20;

// Here 2^(n + kBoost) has an exponent field of 0. Clamping x to it makes the result exactly 0, with
// no test and no subnormal on the way.
template <class V, int kBoost = 0>
inline constexpr double kExpFloor = -(kExponentBias<V> + kBoost) * kLn2;

template <class V>
struct Exponent {
  V n;
  V power;  // 2^(n + kBoost)
};

template <int kBoost, class V>
OAR_FORMULA Exponent<V> nearest_exponent(V x) {
  // A sum this large has no fraction bits: it rounds to n, and its low bits are the exponent field.
  constexpr double kShifter = 1.5 * (1ULL << kFractionBits<V>)+kExponentBias<V> + kBoost;
  const V shifted = mul_add(x, V(1 / kLn2), V(kShifter));
  return {shifted - kShifter, shift_bits_left<kFractionBits<V>>(shifted)};
}

// The value power * (1 + excess). Near x = 0 the power is 1 and the excess is expm1(x) in full
// precision, which callers use where exp(x) cancels against 1.
template <class V>
struct ExpParts {
  V power;
  V excess;
};

// (exp(r) - 1 - r) / r^2.
template <class V>
OAR_FORMULA V exp_series(V r) {
  return kIsDouble<V>
             ? polynomial(r, 0.5, 0.16666666666666677, 0.041666666666666616, 0.0083333333333214573,
                          0.0013888888888919646, 0.00019841269886506242, 2.4801587246060619e-05,
                          2.7557243866343479e-06, 2.7557345626227784e-07, 2.5109146727838838e-08,
                          2.0891703123057875e-09)
             : polynomial(r, 0.49999997, 0.166665435, 0.0416675061, 0.00836653914, 0.00138642022);
}

template <class V>
OAR_FORMULA V expm1_reduced(V r) {
  return mul_add(r * r, exp_series(r), r);
}

// `coarse` is x - n * kLn2High.
template <class V>
OAR_FORMULA ExpParts<V> finish_exp(Exponent<V> exponent, V coarse) {
  return {exponent.power, expm1_reduced(mul_add(exponent.n, V(-kLn2Low<V>), coarse))};
}

// exp(x) 2^kBoost, for x between kExpFloor and overflow, or NaN. A boost keeps a tail that is below
// the normal range until the caller has multiplied it back into it.
template <int kBoost = 0, class V>
OAR_FORMULA ExpParts<V> exp_parts_in_range(V x) {
  const Exponent<V> exponent = nearest_exponent<kBoost>(x);
  return finish_exp(exponent, mul_add(exponent.n, V(-kLn2High<V>), x));
}

template <class V>
OAR_FORMULA ExpParts<V> exp_parts(V x) {
  return exp_parts_in_range(at_least(x, V(kExpFloor<V>)));
}

template <class V>
OAR_FORMULA V value_of(ExpParts<V> parts) {
  // Unfused, the product alone could be flushed to 0 where the sum is normal.
  if constexpr (!kFusesMulAdd) return parts.power * (parts.excess + 1);
  return mul_add(parts.power, parts.excess, parts.power);
}

// For x <= 0, -inf and NaN included.
template <class V>
OAR_FORMULA V exp_nonpositive(V x) {
  return value_of(exp_parts(x));
}

// ---- log(u) = k ln 2 + log(1 + f), with u = 2^k (1 + f) and 1 + f between sqrt(1/2) and sqrt(2)
// ----

template <class V>
struct Binade {
  V k;
  V inverse;  // 2^-k
};

// For normal u below a quarter of the largest number.
template <class V>
OAR_FORMULA Binade<V> nearest_binade(V u) {
  const V field = shift_bits_right<kFractionBits<V>>(u * 1.4142135623730951);
  constexpr double kShifter = 1ULL << kFractionBits<V>;
  const V k = or_bits(field, V(kShifter)) - (kShifter + kExponentBias<V>);
  return {k, shift_bits_left<kFractionBits<V>>((kShifter + kExponentBias<V>)-k)};
}

template <class V>
OAR_FORMULA V finish_log(V k, V f) {
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f, which leaves the rounding errors in a small term.
  const V s = f / (f + 2);
  const V z = s * s;
  const V series = kIsDouble<V>
                       ? polynomial(z, 0.6666666666666734, 0.39999999999416647, 0.28571428742033189,
                                    0.22222198603712459, 0.18183562965573993, 0.15314080804936661,
                                    0.14795684405246345)
                       : polynomial(z, 0.666667759, 0.399775833, 0.298708081);
  return mul_add(k, V(kLn2), mul_add(s, mul_add(z, series, -f), f));
}

// log(u 2^-kBoost), for u as nearest_binade takes it, or NaN.
template <int kBoost = 0, class V>
OAR_FORMULA V log_normal(V u) {
  const Binade<V> binade = nearest_binade(u);
  return finish_log(binade.k - kBoost, mul_add(u, binade.inverse, V(-1)));
}

// log(1 + x), for x > -1 and not near overflow, or NaN.
template <class V>
OAR_FORMULA V log_one_plus(V x) {
  // The rounded 1 + x only picks k; f comes from x itself.
  const Binade<V> binade = nearest_binade(x + 1);
  return finish_log(binade.k, mul_add(x, binade.inverse, binade.inverse - 1));
}

// log(1 + f) for f in [0, 1], or NaN, where a longer series is cheaper than splitting off k.
template <class V>
OAR_FORMULA V log_one_plus_fraction(V f) {
  const V s = f / (f + 2);
  const V z = s * s;
  const V series = kIsDouble<V>
                       ? polynomial(z, 0.66666666666666308, 0.40000000000156155,
                                    0.28571428547967531, 0.22222223963633927, 0.18181744115450479,
                                    0.1538655625550171, 0.13301017698272646, 0.12105763197460846,
                                    0.083414193311366749, 0.17016279379710011)
                       : polynomial(z, 0.666664124, 0.400217354, 0.279986292, 0.280267);
  return mul_add(s, mul_add(z, series, -f), f);
}
