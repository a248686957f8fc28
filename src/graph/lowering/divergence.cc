// As in the kernels, each class's term is positive, so that close distributions do not cancel.
#include "graph/lowering/divergence.h"

namespace oar::graph::lowering {
namespace {

// In these three, r is log(p / q). This one is p - q.
Expr probability_gap(const Expr& p, const Expr& q, const Expr& r) {
  return select(r < 0, q, -p) * expm1(-abs(r));
}

// q log(q / p) + p - q.
Expr kl_term(const Expr& p, const Expr& q, const Expr& r) {
  const Expr term = at_least(probability_gap(p, q, r) - times(q, r), 0);
  return select(equal(r, -kInfinity), kInfinity, term);
}

// log(m / q), for m = weight p + rest q.
Expr log_mixture(double weight, double rest, const Expr& r) {
  constexpr double kFar = 40;
  const Expr change = weight * expm1(at_most(r, kFar));
  const Expr e = exp(-abs(r));
  return select(r > kFar, r + log(weight + rest * e),
                select(change < -0.5, log(rest + weight * e), log1p(change)));
}

// p (h - Σ p h). A class with most of the probability takes it from the other classes' sums.
Expr centred(const Rows& rows, const Expr& p, const Expr& h) {
  return 0 - residual(rows, times(p, h), p);
}

}  // namespace

Divergence divergence(double beta, const Rows& rows, const Expr& z, const Expr& teacher_z) {
  const Distribution student(rows, z);
  const Distribution teacher(rows, teacher_z);
  const Expr& p = student.p;
  const Expr& q = teacher.p;
  // A class that both sides mask has a difference of 0. Equal finite logits are still subtracted,
  // so that the second derivative is right for a student that matches its teacher.
  const Expr raw = z - teacher_z;
  const Expr difference = select(equal(raw, raw), raw, select(equal(z, teacher_z), 0, raw));
  const Expr r = (difference - (student.max - teacher.max)) - (student.log_sum - teacher.log_sum);
  if (beta == 0) return {rows.sum(kl_term(p, q, r)), probability_gap(p, q, r)};
  if (beta == 1) {
    const Expr losses = rows.sum(kl_term(q, p, -r));
    return {losses, select(equal(losses, kInfinity), 0, centred(rows, p, r))};
  }
  const Expr of_p = -log_mixture(beta, 1 - beta, -r);
  const Expr of_q = -log_mixture(1 - beta, beta, r);
  const Expr terms = at_least(beta * times(q, of_q) + (1 - beta) * times(p, of_p), 0);
  return {rows.sum(terms), (1 - beta) * centred(rows, p, of_p)};
}

Divergence divergence_from_top_k(const Call& call, const Rows& rows, const Expr& z,
                                 const Expr& top_z, const Classes& classes) {
  const Distribution student(rows, z);
  const Rows entries(call, top_z);
  const Distribution teacher(entries, top_z);
  const auto by_class = [&](const Expr& x) {
    return scatter(broadcast(0, student.p), classes.safe, x + classes.poison, rows.axis());
  };
  const Expr q = by_class(teacher.p);
  if (const double beta = call.real("beta"); beta != 0) {
    // Where q underflows, the mean of a class's entries stands in for its logit.
    const Expr masked = equal(top_z, -kInfinity);
    const Expr count = by_class(select(masked, 0, 1, call.dtype()));
    const Expr mean = by_class(select(masked, 0, teacher.log_p())) / count;
    return divergence(beta, rows, z,
                      select(equal(count, 0), -kInfinity, select(q < 1e-30, mean, log(q))));
  }
  const Expr log_p = gather(student.log_p(), classes.safe, rows.axis()) + classes.poison;
  // An entry that only the student masks is infinite, even if its q has underflowed.
  const Expr of_student =
      select(equal(log_p, -kInfinity), select(top_z > -kInfinity, log_p, 0), teacher.p * log_p);
  return {entries.sum(times(teacher.p, teacher.log_p()) - of_student),
          residual(rows, q, student.p)};
}

}  // namespace oar::graph::lowering
