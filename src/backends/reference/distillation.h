#pragma once

#include <optional>

#include "backends/reference/head.h"

namespace oar::reference {

// What one class adds to linear_kl_div. Each term is positive, so that the loss of two close
// distributions is no difference of large sums.
Real divergence_term(Real beta, Real log_p, Real log_q);
// p - q.
Real probability_gap(Real log_p, Real log_q);
// log(p / m), for the mixture m = beta q + (1 - beta) p. It is 0 for a class that both mask.
Real log_over_mixture(Real beta, Real log_p, Real log_q);

// The teacher of linear_kl_div, in either form, and the tokens that count.
class Distillation {
 public:
  explicit Distillation(const Call& call);

  bool keeps(int64_t token) const;
  Real divisor() const { return divisor_; }
  Real beta() const { return options_.beta; }
  const std::optional<Linear>& teacher() const { return teacher_; }  // none for the top k

  // These have the temperature in them.
  Transform student_transform() const;
  Transform teacher_transform() const;

  // Whether the teacher's distribution is over its top k entries, and not over the classes.
  bool is_by_entry() const;
  // The teacher's product or its top k, as they come.
  Row teacher_logits(int64_t token) const;
  // The class of one of those.
  int64_t class_of(int64_t token, size_t entry) const;
  // The logits of the teacher's distribution.
  Row teacher_z(int64_t token) const;

  Real loss(int64_t token, const Distribution& student, const Distribution& teacher) const;
  // The gradient of the token's loss, with the mean's division.
  Real upstream(int64_t token) const;
  // For the student's z.
  Row gradient(int64_t token, const Distribution& student, const Distribution& teacher) const;

 private:
  Row loss_slopes(int64_t token, const Distribution& student, const Distribution& teacher) const;

  const Call& call_;
  oar_linear_kl_div_options options_;
  int mask_;
  int indices_;
  Real divisor_ = 1;
  std::optional<Linear> teacher_;
};

}  // namespace oar::reference
