// The statistics that only token_statistics has. They stay out of SoftmaxStats, so that the other
// ops do not carry them. stats.inc explains the letters.

template <class V>
struct FurtherStats {
  V mean = 0;     // Σ z / classes, each divided first so that the sum cannot overflow
  V squares = 0;  // Σ exp(z - max)², leaving out the maxima as SoftmaxStats::others does

  // What one logit adds to `squares`.
  static OAR_FORMULA V square_of(V logit, V max) {
    const V gap = logit - max;
    return zero_if(logit == max, exp_nonpositive(gap + gap));
  }

  // As SoftmaxStats::rebased. `softmax` describes the same classes, and is not yet rebased.
  OAR_FORMULA FurtherStats rebased(const SoftmaxStats<V>& softmax, V higher) const {
    const V scale = softmax.rescaling(higher);
    return {mean,
            select(softmax.max == higher, squares, (softmax.maxima + squares) * scale * scale)};
  }

  // log Σ p².
  OAR_FORMULA V log_sum_squares(const SoftmaxStats<V>& softmax) const {
    return log_one_plus(squares + (softmax.maxima - 1)) - 2 * softmax.normaliser().log_sum;
  }
};

// What those two add to the gradient of a logit: of_mean + of_squares p (p / Σ p² - 1).
template <class V>
struct FurtherSlope {
  V of_mean = 0;     // the mean's upstream gradient over the classes
  V of_squares = 0;  // twice that of log Σ p²
  V log_sum_squares = 0;

  // The bracket is tiny for a confident token's best class, so it comes from expm1.
  OAR_FORMULA V at(V log_p) const {
    const ExpParts<V> ratio = exp_parts(log_p - log_sum_squares);
    const V bracket = mul_add(ratio.power, ratio.excess, ratio.power - 1);
    return mul_add(exp_nonpositive(log_p) * bracket, of_squares, of_mean);
  }
};
