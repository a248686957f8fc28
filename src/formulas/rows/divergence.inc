// The divergence of a student's softmax p from a teacher's softmax q. stats.inc explains the other
// letters, and docs/ops.md defines the loss.
//
// For close distributions, Σ q log(q / p) is a tiny sum of much larger terms of either sign. Adding
// Σ (p - q), which is 0, makes each class's term positive and of second order in log(p / q), so
// nothing cancels between classes. An error in either normaliser then matters only in its square.

// One class, or a set of classes taken as one, under both models.
template <class V>
struct ClassPair {
  V log_p;
  V log_q;
  V log_ratio;  // log p - log q, without their rounding errors; finite if both mask the class

  OAR_FORMULA ClassPair swapped() const { return {log_q, log_p, -log_ratio}; }
};

// The normalisers of both models.
template <class V>
struct Comparison {
  Normaliser<V> student;
  Normaliser<V> teacher;
  V log_sum_gap;  // the student's log_sum less the teacher's, from before they were rounded

  // The statistics may be of a part of the row in which a model masks every class. Each of those
  // then gets the probability 0.
  static OAR_FORMULA Comparison of_part(const SoftmaxStats<V>& p, const SoftmaxStats<V>& q) {
    const Normaliser<V> student = {gap_origin(p.max), zero_if(p.max == -kInfinity, p.log_sum())};
    const Normaliser<V> teacher = {gap_origin(q.max), zero_if(q.max == -kInfinity, q.log_sum())};
    return {student, teacher, student.log_sum - teacher.log_sum};
  }
  static OAR_FORMULA Comparison of_row(const SoftmaxStats<V>& p, const SoftmaxStats<V>& q) {
    const Normaliser<V> student = p.normaliser();
    const Normaliser<V> teacher = q.normaliser();
    return {student, teacher, student.log_sum - teacher.log_sum};
  }

  // A row's divergence is NaN if either model has no probabilities.
  OAR_FORMULA V unless_nan(V divergence) const { return keeping_nan(log_sum_gap, divergence); }

  // The two logits are subtracted first, which is exact when they are close. If the models' maxima
  // are far apart, that difference is large and rounds badly, so each logit then meets its own
  // maximum first.
  OAR_FORMULA ClassPair<V> at(V logit, V teacher_logit) const {
    const V gap = zero_if(logit == teacher_logit, logit - teacher_logit);
    const V offset = student.max - teacher.max;
    const V below = logit - student.max;
    const V teacher_below = teacher_logit - teacher.max;
    const V shifted_gap =
        select(abs(offset) > -(below + teacher_below), below - teacher_below, gap - offset);
    return {student.log_p(logit), teacher.log_p(teacher_logit), shifted_gap - log_sum_gap};
  }
};

// The logit of a class that a teacher's top k list twice.
template <class V>
OAR_FORMULA V log_add_exp(V a, V b) {
  const V larger = at_least(a, b);
  return larger + log_one_plus(exp_nonpositive(zero_if(a == b, -abs(a - b))));
}

// The two probabilities, as the larger one and the smaller one's fraction of it.
template <class V>
struct Proportion {
  V larger;
  V distance;   // |log p - log q|
  V fraction;   // exp(-distance)
  V shortfall;  // 1 - fraction, precise even when it is tiny

  static OAR_FORMULA Proportion of(ClassPair<V> pair) {
    const V distance = abs(pair.log_ratio);
    const ExpParts<V> parts = exp_parts(-distance);
    return {exp_nonpositive(at_least(pair.log_p, pair.log_q)), distance, value_of(parts),
            -mul_add(parts.power, parts.excess, parts.power - 1)};
  }
};

// q log(q / p) + p - q. If only the student masks the class it is infinite, however small q is.
template <class V>
OAR_FORMULA V kl_term(ClassPair<V> pair) {
  const auto of = Proportion<V>::of(pair);
  const V factor = select(pair.log_ratio > 0, of.shortfall - weighted(of.fraction, of.distance),
                          of.distance - of.shortfall);
  return select(pair.log_ratio == -kInfinity, V(kInfinity), of.larger * at_least(factor, V(0)));
}

// p - q, which is the slope of KL(q, p).
template <class V>
OAR_FORMULA V probability_gap(ClassPair<V> pair) {
  const auto of = Proportion<V>::of(pair);
  const V size = of.larger * of.shortfall;
  return select(pair.log_ratio > 0, size, -size);
}

// What some classes add to KL(q, p) within a larger set, by the chain rule. `own` is their
// divergence when they are normalised among themselves. This lets one sweep find the divergence,
// before the row's normalisers are known.
template <class V>
OAR_FORMULA V kl_of_part(V own, const SoftmaxStats<V>& p, const SoftmaxStats<V>& q,
                         const Comparison<V>& whole) {
  const V log_p = (p.max - whole.student.max) + (p.log_sum() - whole.student.log_sum);
  const V log_q = (q.max - whole.teacher.max) + (q.log_sum() - whole.teacher.log_sum);
  // A part that a model masks entirely has no sums, only this maximum.
  const V part_p = select(p.max == -kInfinity, p.max, log_p);
  const V part_q = select(q.max == -kInfinity, q.max, log_q);
  const V between = kl_term<V>({part_p, part_q, zero_if(part_p == part_q, part_p - part_q)});
  return between + select(own == kInfinity, own, exp_nonpositive(part_q) * own);
}

// With beta above 0, the loss compares p with a mixture m, and its slope is a multiple of
// p (h - Σ p h), where h = log(p / m). The two structs below give each class's term and its h.
template <class V>
struct MixtureTerm {
  V term;
  V log_ratio;  // h
};

// beta = 1, where m is q.
struct ReverseKl {
  template <class V>
  OAR_FORMULA MixtureTerm<V> operator()(ClassPair<V> pair) const {
    return {kl_term(pair.swapped()), pair.log_ratio};
  }
};

// beta q log(q / m) + (1 - beta) p log(p / m), with m = beta q + (1 - beta) p.
template <class V>
struct JensenShannon {
  V beta;
  V rest;  // 1 - beta, from before beta was rounded

  OAR_FORMULA MixtureTerm<V> operator()(ClassPair<V> pair) const {
    const auto of = Proportion<V>::of(pair);
    const auto student_is_larger = pair.log_ratio > 0;
    const V larger_weight = select(student_is_larger, rest, beta);
    const V smaller_weight = select(student_is_larger, beta, rest);
    // These are log(m / larger) and log(m / smaller). Each takes the form that does not cancel.
    const V drop = smaller_weight * of.shortfall;
    const V mixed = at_least(mul_add(smaller_weight, of.fraction, larger_weight), V(kTiny));
    const V down = select(drop > 0.5, log_normal(mixed), log_one_plus(-at_most(drop, V(0.5))));
    const V rise = larger_weight * of.shortfall / at_least(of.fraction, V(kTiny));
    const V up = select(of.fraction < kTiny, of.distance + down, log_one_plus(rise));
    const V factor = -(larger_weight * down) - smaller_weight * weighted(of.fraction, up);
    return {of.larger * at_least(factor, V(0)), -select(student_is_larger, down, up)};
  }

  // Its reciprocal is well below overflow.
  static constexpr double kTiny = kIsDouble<V> ? 0x1p-1000 : 0x1p-120;
};

// Whether a class has most of the probability. There is at most one such class.
template <class V>
OAR_FORMULA auto is_dominant(V log_p) {
  return log_p > -0.5;
}

// What a row's classes add up to. With beta = 0, only the first is used.
template <class V>
struct DivergenceSums {
  V value = 0;
  // Together these are Σ p h. Keeping a dominant class apart lets its slope be found without
  // subtracting two nearly equal numbers.
  V dominant = 0;
  V others = 0;

  static OAR_FORMULA DivergenceSums of_class(V log_p, MixtureTerm<V> mixture) {
    const V share = weighted(exp_nonpositive(log_p), mixture.log_ratio);
    return {mixture.term, select(is_dominant(log_p), share, V(0)),
            zero_if(is_dominant(log_p), share)};
  }

  OAR_FORMULA DivergenceSums operator+(const DivergenceSums& part) const {
    return {value + part.value, dominant + part.dominant, others + part.others};
  }
};

// The gradient of a logit, for beta above 0. With beta = 0 it is factor (p - q).
template <class V>
struct DivergenceSlope {
  V factor = 0;
  V mean = 0;         // Σ p h
  V at_dominant = 0;  // p (h - Σ p h) there

  // `log_sum` is the student's. An infinite reverse KL stays so for any change of the logits, so
  // its gradient is 0.
  static OAR_FORMULA DivergenceSlope of(V upstream, double beta, DivergenceSums<V> sums,
                                        V log_sum) {
    if (beta == 0) return {upstream};
    const ExpParts<V> top = exp_parts(-log_sum);
    const V at_dominant = -mul_add(top.power, top.excess, top.power - 1) * sums.dominant -
                          value_of(top) * sums.others;
    const auto infinite = sums.value == kInfinity;
    return {weighted(zero_if(infinite, V(beta == 1 ? 1 : 1 - beta)), upstream),
            zero_if(infinite, sums.dominant + sums.others), zero_if(infinite, at_dominant)};
  }

  OAR_FORMULA V at(V log_p, V log_ratio) const {
    const V slope = weighted(exp_nonpositive(log_p), log_ratio - mean);
    return weighted(factor, select(is_dominant(log_p), at_dominant, slope));
  }
};
