// The arithmetic of CTC's lattice, for a V of doubles. See elementary.inc.
//
// A target of L labels has 2 L + 1 states: blank 0, label 0, blank 1, ... label L - 1, blank L. The
// lattice has a cell for each state at each frame. Its forward variable (alpha) is the weight of
// all paths that reach the cell, and its backward variable (beta) that of all paths from there on.
//
// The cells of one frame can differ by a factor of e^10000, and the smallest may be the one through
// which the likely paths go. So a scale for each frame does not prevent underflow. Logarithms do,
// but they lose digits as the loss grows, and cost an exp and a log for each sum. Here every cell
// has an exponent of its own, and a sum takes only shifts and multiplications.

// The number mantissa * 2^exponent. Only a true 0 has the exponent -inf.
template <class V>
struct Scaled {
  V mantissa;
  V exponent;  // a whole number

  static OAR_FORMULA Scaled zero() { return {V(0), V(-kInfinity)}; }
  static OAR_FORMULA Scaled one() { return {V(1), V(0)}; }

  // 2^(exponent - origin), for a finite origin that is no lower than the exponent. It is 0 where
  // that would be below the range of a double.
  OAR_FORMULA V power_over(V origin) const {
    // A sum this large has no fraction bits, so its low bits are the exponent field.
    constexpr double kShifter = 0x1p52 + kExponentBias<V>;
    const V field = at_least(exponent - origin, V(-kExponentBias<V>)) + kShifter;
    return shift_bits_left<kFractionBits<V>>(field);
  }

  // The value over 2^origin.
  OAR_FORMULA V relative_to(V origin) const { return mantissa * power_over(origin); }

  // The same value, with a mantissa near 1.
  OAR_FORMULA Scaled normalised() const {
    const Binade<V> binade = nearest_binade(mantissa);
    return {mantissa * binade.inverse, exponent + binade.k};
  }
};

// A frame multiplies a mantissa by 0.7 to 4.3, so they need to be normalised only this often.
inline constexpr int kFramesPerNormalisation = 8;

inline constexpr double kLowestDouble = -0x1.fffffffffffffp1023;

// Subtracting this from an exponent or a score of -inf gives -inf, and not NaN.
template <class V>
OAR_FORMULA V finite_origin(V highest) {
  return at_least(highest, V(kLowestDouble));
}

template <class V>
OAR_FORMULA Scaled<V> operator+(const Scaled<V>& a, const Scaled<V>& b) {
  const V highest = at_least(a.exponent, b.exponent);
  const V origin = finite_origin(highest);
  return {mul_add(a.mantissa, a.power_over(origin), b.relative_to(origin)), highest};
}

template <class V>
OAR_FORMULA Scaled<V> operator*(const Scaled<V>& a, const Scaled<V>& b) {
  return {a.mantissa * b.mantissa, a.exponent + b.exponent};
}

// exp(x), for any x <= 0, -inf and NaN included.
template <class V>
OAR_FORMULA Scaled<V> scaled_exp(V x) {
  const V n = nearest_exponent<0>(x).n;
  const V remainder = mul_add(n, V(-kLn2Low<V>), mul_add(n, V(-kLn2High<V>), x));
  // Further out, x is too coarse to have a remainder, and what was computed is rounding error.
  return {expm1_reduced(zero_if(x < V(-0x1p50), remainder)) + 1, n};
}

template <class V>
struct BlankAndLabel {
  Scaled<V> blank;
  Scaled<V> label;
};

// What arrives from one frame at a blank and at the label that follows it. `behind` is the label on
// the blank's other side. A path may skip the blank unless the two labels are the same class.
// "Follows" is in the direction of the sweep, so this serves alpha and beta alike.
template <class V, class Condition>
OAR_FORMULA BlankAndLabel<V> arrivals(const Scaled<V>& behind, const Scaled<V>& blank,
                                      const Scaled<V>& label, Condition is_repeat) {
  // GCC would keep these two on the stack if they were const.
  Scaled<V> at_blank = blank + behind;
  Scaled<V> entering = {select(is_repeat, blank.mantissa, at_blank.mantissa),
                        select(is_repeat, blank.exponent, at_blank.exponent)};
  return {at_blank, label + entering};
}
