// The bounds of linear_kl_div shrink as the two distributions come together, so a device cannot
// pass by subtracting an entropy from a cross-entropy. Only with beta = 0 and a top k may it.
#include "conformance/bounds/token_bounds.h"

namespace oar::conformance {
namespace {

using reference::Distillation;
using reference::times;

// Σ q log q - Σ q log p can cancel, so its bound is relative to its two terms. So is that of p - q.
DivergenceErrors by_entry(const Analysis& analysis, const Distillation& problem, int64_t token,
                          const SoftmaxErrors& student, const Row& product_error) {
  SoftmaxErrors teacher = softmax_errors_of(analysis, problem.teacher_transform(),
                                            problem.teacher_logits(token), product_error);
  teacher.add_saved_statistics(analysis, 0);
  DivergenceErrors result;
  for (size_t j = 0; j < student.log_p.size(); ++j) {
    result.slopes.push_back({student.softmax.p[j], student.p(j)});
  }
  Real size = 0;
  for (size_t k = 0; k < teacher.log_p.size(); ++k) {
    const int64_t j = problem.class_of(token, k);
    const Real q = teacher.softmax.p[k];
    // A class that is listed again adds one more rounding to its q.
    const Real so_far = result.slopes[j].size - student.softmax.p[j] + q;
    result.slopes[j] += {q, teacher.p(k) + analysis.epsilon() / 2 * so_far};
    if (std::isinf(teacher.softmax.log_p[k])) continue;
    const Real logs = -teacher.softmax.log_p[k] - student.softmax.log_p[j];
    size += times(q, logs);
    result.loss += teacher.p(k) * logs + q * (teacher.log_p[k] + student.log_p[j]);
  }
  result.loss += analysis.declared(size);
  return result;
}

// The teacher's softmax over the classes. A top k is rounded once for each entry of a class.
SoftmaxErrors teacher_errors(const Analysis& analysis, const Distillation& problem, int64_t token,
                             const Row& z, const Row& product_error) {
  const Row logits = problem.teacher_logits(token);
  if (problem.teacher()) {
    return softmax_errors_of(analysis, problem.teacher_transform(), logits, product_error);
  }
  Row error(z.size(), 0);
  for (size_t k = 0; k < logits.size(); ++k) {
    const int64_t j = problem.class_of(token, k);
    error[j] += 2 * analysis.epsilon() * (std::abs(z[j]) + 1);
  }
  return {analysis, z, error};
}

// Both models' softmaxes, and how far each class's two log-probabilities may be off.
class Pairs {
 public:
  Pairs(const Analysis& analysis, const Row& z, const SoftmaxErrors& student, const Row& teacher_z,
        const SoftmaxErrors& teacher)
      : p_(student.softmax), q_(teacher.softmax), errors_(z.size()) {
    const Real of_sums =
        analysis.declared(std::min<Real>(p_.log_sum, 1) + std::min<Real>(q_.log_sum, 1));
    const bool one_leader = student.leaders.size() == 1 && student.leaders == teacher.leaders;
    for (size_t j = 0; j < z.size(); ++j) {
      errors_[j] = student.log_p[j] + teacher.log_p[j] + of_sums;
      // The logits' difference is rounded, and so is the maxima's. At a class that has both maxima
      // those errors cancel.
      const Real gap = z[j] - teacher_z[j];
      if (!std::isfinite(gap) || (one_leader && j == student.leaders[0])) continue;
      // Where the maxima are far apart, each logit meets its own maximum first instead.
      const Real below = (p_.max - z[j]) + (q_.max - teacher_z[j]);
      errors_[j] +=
          analysis.epsilon() * std::min(std::abs(gap) + std::abs(p_.max - q_.max), 3 * below);
    }
  }

  // The most that formula(log p, log q) moves within those errors. Over so small a square, it moves
  // most at a corner.
  template <class Formula>
  Real spread(size_t j, Formula formula) const {
    const Real exact = formula(p_.log_p[j], q_.log_p[j]);
    Real most = 0;
    for (const Real a : {-errors_[j], errors_[j]}) {
      for (const Real b : {-errors_[j], errors_[j]}) {
        const Real moved = formula(p_.log_p[j] + a, q_.log_p[j] + b);
        if (moved != exact) most = std::max(most, std::abs(moved - exact));
      }
    }
    return most;
  }

 private:
  const reference::Distribution& p_;
  const reference::Distribution& q_;
  Row errors_;
};

// The slope p (h - Σ p h), with h = log(p / m), is (1 - p) p h less p times the other classes' p h.
// Its bound is relative to those terms, which are all tiny for a confident token.
SlopeErrors mixture_slopes(Real beta, const SoftmaxErrors& student, const SoftmaxErrors& teacher,
                           const Pairs& pairs) {
  const auto log_ratio = [beta](Real log_p, Real log_q) {
    return reference::log_over_mixture(beta, log_p, log_q);
  };
  const Row& p = student.softmax.p;
  Row p_errors(p.size());
  Row sizes(p.size(), 0);
  Row errors(p.size(), 0);
  for (size_t j = 0; j < p.size(); ++j) {
    p_errors[j] = student.p(j);
    const Real h = std::abs(log_ratio(student.softmax.log_p[j], teacher.softmax.log_p[j]));
    if (std::isinf(h)) continue;
    sizes[j] = p[j] * h;
    errors[j] = p_errors[j] * h + (p[j] + p_errors[j]) * pairs.spread(j, log_ratio);
  }
  const Row complement = reference::sums_of_others(p);
  const Row complement_errors = reference::sums_of_others(p_errors);
  const Row other_sizes = reference::sums_of_others(sizes);
  const Row other_errors = reference::sums_of_others(errors);
  const Real weight = beta == 1 ? 1 : 1 - beta;
  SlopeErrors slopes;
  for (size_t j = 0; j < p.size(); ++j) {
    const bool is_confident = p[j] > 0.7;
    const Real own = is_confident ? complement[j] : 1 + p[j];
    const Real own_error = is_confident ? complement_errors[j] : p_errors[j];
    const Real error = (own + own_error) * errors[j] + own_error * sizes[j] +
                       (p[j] + p_errors[j]) * other_errors[j] + p_errors[j] * other_sizes[j];
    slopes.push_back({weight * (own * sizes[j] + p[j] * other_sizes[j]), weight * error});
  }
  return slopes;
}

DivergenceErrors by_class(const Analysis& analysis, const Distillation& problem, int64_t token,
                          const Row& z, const SoftmaxErrors& student, const Row& product_error) {
  const Row teacher_z = problem.teacher_z(token);
  SoftmaxErrors teacher = teacher_errors(analysis, problem, token, teacher_z, product_error);
  teacher.add_saved_statistics(analysis, 0);
  const Pairs pairs(analysis, z, student, teacher_z, teacher);
  const Real beta = problem.beta();
  const auto term = [beta](Real log_p, Real log_q) {
    return reference::divergence_term(beta, log_p, log_q);
  };
  const Real flushed = analysis.compute.smallest_normal;
  // A term is the difference of two parts of about this many times |p - q|.
  const Real parts = beta == 0 || beta == 1 ? 1 : beta * (1 - beta);
  DivergenceErrors result;
  Real size = 0;
  for (size_t j = 0; j < z.size(); ++j) {
    const Real log_p = student.softmax.log_p[j];
    const Real log_q = teacher.softmax.log_p[j];
    const Real gap = std::abs(reference::probability_gap(log_p, log_q));
    const Real distance = std::isfinite(log_p - log_q) ? std::abs(log_p - log_q) : 0;
    size += parts * gap;
    result.loss += pairs.spread(j, term) + flushed * (1 + distance);
    result.slopes.push_back({gap, pairs.spread(j, reference::probability_gap) + flushed});
  }
  result.loss += analysis.declared(size);
  if (beta != 0) result.slopes = mixture_slopes(beta, student, teacher, pairs);
  return result;
}

}  // namespace

DivergenceErrors divergence_errors(const Analysis& analysis, const Distillation& problem,
                                   int64_t token, const Row& z, const SoftmaxErrors& student,
                                   const Row& product_error) {
  DivergenceErrors result = problem.is_by_entry()
                                ? by_entry(analysis, problem, token, student, {})
                                : by_class(analysis, problem, token, z, student, product_error);
  if (problem.teacher() && problem.beta() == 0) {
    // For distributions that are far apart, the plain formula's bound is the tighter one.
    const DivergenceErrors plain = by_entry(analysis, problem, token, student, product_error);
    result.loss = std::min(result.loss, plain.loss);
    const auto total = [&](const SlopeError& e) { return analysis.declared(e.size) + e.error; };
    for (size_t j = 0; j < result.slopes.size(); ++j) {
      if (total(plain.slopes[j]) < total(result.slopes[j])) result.slopes[j] = plain.slopes[j];
    }
  }
  const Real gain = std::abs(problem.upstream(token));
  for (SlopeError& slope : result.slopes)
    slope = {times(gain, slope.size), times(gain, slope.error)};
  return result;
}

}  // namespace oar::conformance
