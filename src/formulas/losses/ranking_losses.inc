// The cosine and triplet losses, in the steps that a kernel takes for each row: find the largest
// magnitude, add up terms that are scaled by it, turn the sums into a loss and a few factors, and
// make each element's gradient from those.
//
// Include it after activations.inc. It needs <limits>, and square_root(V) from the back end.

template <class V>
inline constexpr double kSmallestNormal = std::numeric_limits<typename V::Scalar>::min();

// A power of two that brings `largest` near 1. Multiplying by it is exact, so it changes no result
// unless the squares would have overflowed or vanished.
template <class V>
OAR_FORMULA V scale_for_squares(V largest) {
  const V clamped = at_most(at_least(largest, V(kSmallestNormal<V>)), V(1 / kSmallestNormal<V>));
  return 1 / shift_bits_left<kFractionBits<V>>(shift_bits_right<kFractionBits<V>>(clamped));
}

// A factor of 0 gives 0 for any slope, so that a row without loss cannot spoil the gradient.
template <class V>
OAR_FORMULA V pulled(V factor, V slope) {
  return zero_if(factor == 0, factor * slope);
}

// ---- cosine_embedding_loss ----

// Of the two scaled vectors. The squares include eps.
template <class V>
struct CosineSums {
  V products;
  V x_squares;
  V other_squares;
};

template <class V>
struct CosineRow {
  V loss;
  V cross;  // multiplies the other vector, in either gradient
  V x_own;  // multiplies x in its own gradient
  V other_own;
};

template <class V>
OAR_FORMULA V scaled_eps(V root_of_eps, V scale) {
  return (root_of_eps * scale) * (root_of_eps * scale);
}

template <class V>
OAR_FORMULA CosineRow<V> cosine_row(CosineSums<V> sums, V target, V margin, V upstream) {
  // One root of the product makes the cosine of two equal vectors exactly 1.
  const V lengths = square_root(sums.x_squares * sums.other_squares);
  const auto is_zero = lengths == 0;
  const V cosine = at_most(at_least(zero_if(is_zero, sums.products / lengths), V(-1)), V(1));
  const V excess = relu(cosine - margin);
  const V of_ignored = keeping_nan(target, V(0));
  const V loss = select(target == 1, 1 - cosine, select(target == -1, excess, of_ignored));
  const V slope = select(target == 1, keeping_nan(cosine, V(-1)), relu_grad(V(1), excess));
  const V pull = select(abs(target) == 1, weighted(slope, upstream), of_ignored);
  const V of_zero = keeping_nan(pull, V(0));
  const auto has_no_slope = is_zero | (pull == 0);
  return {loss, select(has_no_slope, of_zero, pull / lengths), pull * cosine / sums.x_squares,
          pull * cosine / sums.other_squares};
}

// The gradient for one element of either vector, which is `own`.
template <class V>
OAR_FORMULA V cosine_gradient(V own, V own_scale, V own_factor, V other, V other_scale, V cross) {
  const V slope = negated_mul_add(own_factor, own * own_scale, cross * (other * other_scale));
  return zero_if(cross == 0, slope * own_scale);
}

// ---- triplet_margin_loss ----

// A distance's derivative by one difference is `gain` times the norm's slope() there.
template <class V>
struct Distance {
  V value;
  V gain;
};

// A sum of magnitudes overflows only if the distance does, so this one needs no scale.
struct ManhattanNorm {
  static constexpr bool kScales = false;

  template <class V>
  OAR_FORMULA V slope(V difference, V /*scale*/) const {
    return with_sign_of(difference, one_if(abs(difference) > 0));
  }
  template <class V>
  OAR_FORMULA V term(V difference, V /*scale*/) const {
    return abs(difference);
  }
  template <class V>
  OAR_FORMULA Distance<V> distance(V sum, V /*scale*/) const {
    return {sum, V(1)};
  }
};

struct EuclideanNorm {
  static constexpr bool kScales = true;

  template <class V>
  OAR_FORMULA V scale(V largest) const {
    return scale_for_squares(largest);
  }
  template <class V>
  OAR_FORMULA V slope(V difference, V scale) const {
    return difference * scale;
  }
  template <class V>
  OAR_FORMULA V term(V difference, V scale) const {
    return slope(difference, scale) * slope(difference, scale);
  }
  template <class V>
  OAR_FORMULA Distance<V> distance(V sum, V scale) const {
    const V root = square_root(sum);
    return {root / scale, zero_if(sum == 0, 1 / root)};
  }
};

// For any p above 1, infinity too. Differences are divided by the largest, so that the sum of their
// powers is at least 1 and at most their number.
struct MinkowskiNorm {
  static constexpr bool kScales = true;
  double p;

  template <class V>
  OAR_FORMULA V scale(V largest) const {
    return select(largest == 0, V(1), largest);
  }
  template <class V>
  OAR_FORMULA V slope(V difference, V scale) const {
    return with_sign_of(difference, power(difference, scale, p - 1));
  }
  template <class V>
  OAR_FORMULA V term(V difference, V scale) const {
    return power(difference, scale, p);
  }
  template <class V>
  OAR_FORMULA Distance<V> distance(V sum, V scale) const {
    const V root = value_of(exp_parts(log_normal(sum) * (1 / p)));
    return {zero_if(sum == 0, root * scale), zero_if(sum == 0, root / sum)};
  }

 private:
  // (|difference| / largest)^exponent. The largest gives 1, even if it or the exponent is infinite.
  template <class V>
  static OAR_FORMULA V power(V difference, V largest, double exponent) {
    const V size = abs(difference);
    if (exponent == kInfinity) return keeping_nan(size, one_if(size == largest));
    const V ratio = size / largest;
    V result = ratio * ratio;
    if (exponent == 3) result = result * ratio;
    if (exponent != 2 && exponent != 3) result = exp_nonpositive(log_normal(ratio) * exponent);
    return select(size == largest, V(1), zero_if(ratio < kSmallestNormal<V>, result));
  }
};

// The loss, and what multiplies the slope() of each of the three differences in the gradients.
template <class V>
struct TripletRow {
  V loss;
  V of_positive;  // anchor - positive
  V of_negative;  // anchor - negative
  V of_swapped;   // positive - negative
};

template <class V>
OAR_FORMULA TripletRow<V> triplet_row(Distance<V> positive, Distance<V> negative,
                                      Distance<V> swapped, bool swaps, V margin, V upstream) {
  V nearest = negative.value;
  V swapped_part = 0;
  if (swaps) {
    nearest = keeping_nan(swapped.value, at_most(nearest, swapped.value));
    swapped_part =
        select(swapped.value == negative.value, V(0.5), one_if(swapped.value < negative.value));
  }
  const V loss = relu((positive.value - nearest) + margin);
  const V pull = select(loss == kInfinity, zero_if(upstream == 0, V(kNaN)),
                        weighted(relu_grad(V(1), loss), upstream));
  return {loss, pull * positive.gain, pull * (swapped_part - 1) * negative.gain,
          -(pull * swapped_part * swapped.gain)};
}
