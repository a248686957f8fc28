// What CTC computes once for each frame or sequence, in plain doubles. Include it after
// lattice.inc and <cmath>.
//
// A sequence's *own* classes are the blank and its labels. The lattice multiplies their
// *emissions*, exp(score - offset), where a frame's offset is its highest own score. So a large
// constant in a frame costs no digits.

// For a frame of logits. Only the own classes need doubles: the others' sum is never subtracted
// from anything, so the relative accuracy of the logits' compute type is enough for it.
struct OtherClasses {
  double max;  // of all classes
  double sum;  // Σ exp(logit - max) over those that are not the sequence's own
};

struct FrameStats {
  // The sequence's loss is the sum of these, less the log of the lattice's total. It is NaN for a
  // frame without probabilities.
  double loss_term;
  double to_probability;     // the factor that turns an emission into a probability
  double other_probability;  // of all other classes together

  // `emissions` is the sum over the distinct own classes.
  static OAR_FORMULA FrameStats of_logits(double offset, double emissions, OtherClasses others) {
    const double rescaling = std::exp(offset - others.max);
    const double total = others.sum + rescaling * emissions;
    return {(others.max - offset) + std::log(total), rescaling / total, others.sum / total};
  }

  // No softmax enters this op's gradient, so its probabilities count as 0.
  static OAR_FORMULA FrameStats of_log_probs(double offset, double emissions) {
    return {std::isnan(emissions) ? kNaN : -offset, 0, 0};
  }
};

// `mantissa` and `exponent` are the lattice's total, normalised.
OAR_FORMULA double sequence_loss(double loss_terms, double mantissa, double exponent) {
  if (std::isnan(loss_terms)) return kNaN;
  if (exponent == -kInfinity) return kInfinity;
  return loss_terms - (exponent * kLn2 + std::log(mantissa));
}

// A softmax's gradient sums to 0. Kernels use that for the entry of a class that is likelier than
// this, where subtracting its occupancy would cancel.
inline constexpr double kLikelyProbability = 0.75;

// What becomes of a sequence, once its loss is known.
struct Outcome {
  double loss;
  bool has_gradient;
  double filler;  // for its frames' gradient, if it has none

  // `zero_infinity` also covers a loss that is infinite only once it is rounded to float32.
  static OAR_FORMULA Outcome of(double loss, double upstream, bool zero_infinity, bool is_float64) {
    const double rounded = is_float64 ? loss : static_cast<float>(loss);
    if (zero_infinity && rounded == kInfinity) return {0, false, 0};
    if (loss == kInfinity) return {loss, false, upstream == 0 ? 0 : kNaN};
    return {loss, !std::isnan(loss), kNaN};
  }
};

// ---- Confident predictions ----
//
// The lattice gives the probability P of the labels to about 16 digits, which leaves few for a tiny
// loss. But a frame's class decides the next state, so 1 - P is a sum of positive terms: at each
// frame, each state's probability times that of the classes which lead nowhere from it (its
// *leak*), and at the end, the probability of the unfinished states. A second sweep adds these up.

OAR_FORMULA bool is_confident(double loss, bool is_float64) {
  return loss < (is_float64 ? 0.25 : 0x1p-16);
}

// The probabilities of a frame's classes other than the blank, which never leaks. A state accepts
// at most two of them, so keeping the two likeliest apart lets a leak be found without
// cancellation.
struct Rivals {
  struct Class {
    double probability;
    int64_t id;  // negative for none
  };

  Class first = {0, -1};
  Class second = {0, -1};
  double rest = 0;

  OAR_FORMULA void add(Class rival) {
    if (rival.probability <= second.probability) {
      rest += rival.probability;
      return;
    }
    rest += second.probability;
    const bool leads = rival.probability > first.probability;
    second = leads ? first : rival;
    if (leads) first = rival;
  }

  // The probability of all but these two, which may be the same class.
  OAR_FORMULA double leak(Class one, Class other) const {
    const auto in_rest = [&](Class accepted) {
      return accepted.id == first.id || accepted.id == second.id ? 0 : accepted.probability;
    };
    const auto refused = [&](Class rival) {
      return rival.id == one.id || rival.id == other.id ? 0 : rival.probability;
    };
    const double accepted = in_rest(one) + (other.id == one.id ? 0 : in_rest(other));
    return (rest - accepted) + (refused(first) + refused(second));
  }
};
