// Each loss of a softmax row, as a value and a slope from the row's statistics. stats.inc explains
// the letters, and docs/ops.md defines the losses. Include "formulas/rows/denominator.h" first.
//
// A value is the row's term in a sum that the caller divides by the denominator. A slope has that
// division in it already. Its `upstream` may be a double, which is then rounded to V only once.

// p total - a, where the target weights add up to `total`. If one class has all of the weight and
// nearly all of p, the leading terms cancel exactly and the small remainder keeps its precision.
template <class V>
OAR_FORMULA V probability_minus_target(ExpParts<V> p, V a, V total) {
  return select(p.power == 1, mul_add(p.excess, total, total - a), mul_add(value_of(p), total, -a));
}

// The same for a class with more than half of p, where the other classes' weights may be of either
// sign and add up to `other_weights`. Taking `a` out of a total would lose them if they are small.
template <class V>
OAR_FORMULA V dominant_minus_target(ExpParts<V> p, V a, V other_weights) {
  return mul_add(value_of(p), other_weights, mul_add(p.power, p.excess, p.power - 1) * a);
}

// For every objective, the gradient of a logit has the form
//   upstream (p target_weight - a) + extra p + of_log_p p log p.
// Inner loops compute the first two terms as p of_p() - upstream a, except where that would cancel.
template <class V>
struct Slope {
  V upstream = 0;
  V target_weight = 0;  // Σ a
  V extra = 0;
  V of_log_p = 0;

  OAR_FORMULA V of_p() const { return upstream * target_weight + extra; }

  // The first two terms, precise even where p is near 1.
  OAR_FORMULA V at(ExpParts<V> p, V a) const {
    return mul_add(value_of(p), extra, upstream * probability_minus_target(p, a, target_weight));
  }

  // Adds the slope of the row's entropy H, which is -p (log p + H).
  OAR_FORMULA void add_entropy(V entropy, V entropy_upstream) {
    of_log_p = of_log_p - entropy_upstream;
    extra = extra - entropy_upstream * entropy;
  }
};

// Adds the last term of a Slope to the others.
template <class V>
OAR_FORMULA V add_log_term(V others, V of_log_p, V p, V log_p) {
  return mul_add(weighted(p, log_p), of_log_p, others);
}

// -Σ a log p + z_loss logsumexp². Class weights do not enter the second term, so its mean is over
// the kept rows where that of the first is over their weights.
struct CrossEntropy {
  double z_loss = 0;
  Denominator denominator = {};
  Denominator z_denominator = denominator;

  // -log p is a gap plus log_sum. Neither is negative, so nothing cancels.
  template <class V>
  OAR_FORMULA V value(Normaliser<V> softmax, V target_weight, V target_gap) const {
    const V loss = target_weight * softmax.log_sum + target_gap;
    if (z_loss == 0) return loss;
    // This makes the caller's one division right for both terms.
    const double ratio =
        denominator.value == z_denominator.value ? 1 : denominator.value * z_denominator.factor;
    return mul_add(V(z_loss * ratio) * softmax.logsumexp(), softmax.logsumexp(), loss);
  }

  template <class V, class Upstream>
  OAR_FORMULA Slope<V> slope(Normaliser<V> softmax, V target_weight, Upstream upstream) const {
    const V extra = z_loss == 0
                        ? V(0)
                        : V(upstream * (2 * z_loss * z_denominator.factor)) * softmax.logsumexp();
    return {V(upstream * denominator.factor), target_weight, extra};
  }
};

// log p of a label, which is a cross-entropy negated.
struct LogProbability {
  template <class V>
  static OAR_FORMULA Slope<V> slope(V upstream) {
    return {-upstream, V(1)};
  }
};

// Σ q (log q - log p), where q is the softmax of a teacher's top k. In the student's statistics, a
// is the teacher's exp(z - max). In the slope, a is q. divergence.inc has the other teachers.
struct Distillation {
  bool has_teacher = true;  // if it has no classes, the loss and the gradient are 0
  Denominator denominator = {};

  // The cross-entropy less the teacher's entropy. Like terms are subtracted first, as they are
  // close when the student is good.
  template <class V>
  OAR_FORMULA V value(const SoftmaxStats<V>& student, const SoftmaxStats<V>& teacher) const {
    if (!has_teacher) return V(0);
    return (student.target_gap - teacher.exp_gap) / teacher.sum() +
           (student.normaliser().log_sum - teacher.normaliser().log_sum);
  }

  template <class V, class Upstream>
  OAR_FORMULA Slope<V> slope(Normaliser<V> teacher, Upstream upstream) const {
    return {V(upstream * denominator.factor),
            has_teacher ? keeping_nan(teacher.log_sum, V(1)) : V(0)};
  }
};
