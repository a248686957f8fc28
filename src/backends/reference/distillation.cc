#include "backends/reference/distillation.h"

#include <algorithm>
#include <numeric>

#include "backends/reference/families.h"

namespace oar::reference {
namespace {

// q log(q / p) + p - q.
Real kl_term(Real log_p, Real log_q) {
  if (std::isnan(log_p) || std::isnan(log_q)) return kNaN;
  if (std::isinf(log_q)) return std::exp(log_p);
  if (std::isinf(log_p)) return kInfinity;
  const Real r = log_p - log_q;
  return r < 1 ? std::exp(log_q) * (std::expm1(r) - r)
               : std::exp(log_p) - std::exp(log_q) * (1 + r);
}

// log(kept + weight exp(x)), where the two factors add up to 1.
Real log_mixture(Real kept, Real weight, Real x) {
  if (x > 100) return x + std::log(weight + kept * std::exp(-x));
  const Real change = weight * std::expm1(x);
  return change > -0.5 ? std::log1p(change) : std::log(kept + weight * std::exp(x));
}

bool masks_both(Real log_p, Real log_q) { return std::isinf(log_p) && std::isinf(log_q); }

}  // namespace

Real probability_gap(Real log_p, Real log_q) {
  if (masks_both(log_p, log_q)) return 0;
  return log_p < log_q ? std::exp(log_q) * std::expm1(log_p - log_q)
                       : -std::exp(log_p) * std::expm1(log_q - log_p);
}

Real log_over_mixture(Real beta, Real log_p, Real log_q) {
  if (masks_both(log_p, log_q)) return 0;
  return beta == 1 ? log_p - log_q : -log_mixture(1 - beta, beta, log_q - log_p);
}

Real divergence_term(Real beta, Real log_p, Real log_q) {
  if (beta == 0) return kl_term(log_p, log_q);
  if (beta == 1) return kl_term(log_q, log_p);
  if (masks_both(log_p, log_q)) return 0;
  return (1 - beta) * times(std::exp(log_p), log_over_mixture(beta, log_p, log_q)) -
         beta * times(std::exp(log_q), log_mixture(beta, 1 - beta, log_p - log_q));
}

Distillation::Distillation(const Call& call)
    : call_(call),
      options_(call.arguments().options<oar_linear_kl_div_options>()),
      mask_(call.find("mask")),
      indices_(call.find("teacher_indices")) {
  if (!call.has(indices_))
    teacher_.emplace(call, "teacher_input", "teacher_weight", "teacher_bias");
  if (call.arguments().reduction() != OAR_REDUCTION_MEAN) return;
  divisor_ = 0;
  for (int64_t token = 0; token < call.rows(); ++token) divisor_ += keeps(token) ? 1 : 0;
}

bool Distillation::keeps(int64_t token) const {
  return !call_.has(mask_) || call_.get(mask_, token) != 0;
}

Transform Distillation::student_transform() const {
  const Real temperature = options_.temperature;
  return {options_.logit_scale / temperature, options_.softcap / temperature};
}

Transform Distillation::teacher_transform() const {
  const Real temperature = options_.temperature;
  return {options_.teacher_logit_scale / temperature, options_.teacher_softcap / temperature};
}

bool Distillation::is_by_entry() const {
  return !teacher_ && (beta() == 0 || call_.columns(indices_) == 0);
}

Row Distillation::teacher_logits(int64_t token) const {
  return teacher_ ? teacher_->logits(token) : call_.get_row(call_.find("teacher_logprobs"), token);
}

int64_t Distillation::class_of(int64_t token, size_t entry) const {
  const auto column = static_cast<int64_t>(entry);
  return teacher_ ? column : call_.label(indices_, token, column);
}

Row Distillation::teacher_z(int64_t token) const {
  Row entries = teacher_transform()(teacher_logits(token));
  if (teacher_ || is_by_entry()) return entries;
  const Distribution top(entries);
  if (!std::isfinite(top.max)) return Row(call_.classes(), kNaN);
  Row z(call_.classes(), -kInfinity);
  for (size_t k = 0; k < entries.size(); ++k) {
    Real& logit = z[class_of(token, k)];
    const Distribution both({logit, entries[k] - top.max});
    if (std::isfinite(both.max)) logit = both.logsumexp();
  }
  return z;
}

Real Distillation::loss(int64_t token, const Distribution& student,
                        const Distribution& teacher) const {
  Real sum = 0;
  for (size_t k = 0; k < teacher.p.size(); ++k) {
    if (is_by_entry()) {
      const Real log_p = student.log_p[class_of(token, k)];
      const bool is_infinite = std::isinf(log_p) && std::isfinite(teacher.log_p[k]);
      sum += is_infinite ? kInfinity
                         : times(teacher.p[k], teacher.log_p[k]) - times(teacher.p[k], log_p);
    } else {
      sum += divergence_term(beta(), student.log_p[k], teacher.log_p[k]);
    }
  }
  return sum;
}

Real Distillation::upstream(int64_t token) const {
  return divide_upstream(loss_upstream(call_, token), divisor_);
}

Row Distillation::loss_slopes(int64_t token, const Distribution& student,
                              const Distribution& teacher) const {
  Row slopes = student.p;
  if (is_by_entry()) {
    const Real total = std::accumulate(teacher.p.begin(), teacher.p.end(), Real{0});
    for (Real& value : slopes) value *= total;
    for (size_t k = 0; k < teacher.p.size(); ++k) slopes[class_of(token, k)] -= teacher.p[k];
    return slopes;
  }
  const auto formula = [&](size_t j) {
    return beta() == 0 ? probability_gap(student.log_p[j], teacher.log_p[j])
                       : log_over_mixture(beta(), student.log_p[j], teacher.log_p[j]);
  };
  for (size_t j = 0; j < slopes.size(); ++j) slopes[j] = formula(j);
  if (beta() == 0 || slopes.empty()) return slopes;
  if (std::isinf(loss(token, student, teacher))) return Row(slopes.size(), 0);
  // A softmax's gradient ignores a constant. Taking out the best class's value keeps that class's
  // gradient from cancelling.
  const Real at_best = slopes[std::ranges::max_element(student.log_p) - student.log_p.begin()];
  for (Real& value : slopes) value = (beta() == 1 ? 1 : 1 - beta()) * (value - at_best);
  return through_softmax(slopes, student.p);
}

Row Distillation::gradient(int64_t token, const Distribution& student,
                           const Distribution& teacher) const {
  Row result = loss_slopes(token, student, teacher);
  const Real of_entropy = get_or(call_, "entropy_upstream", token, 0);
  const Real entropy = student.entropy();
  for (size_t j = 0; j < result.size(); ++j) {
    result[j] = times(upstream(token), result[j]) + of_entropy * student.entropy_slope(j, entropy);
  }
  return result;
}

}  // namespace oar::reference
