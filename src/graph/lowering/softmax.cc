#include "graph/lowering/distribution.h"

namespace oar::graph::lowering {
namespace {

// Returns log(total). When one class has nearly all the probability, its exp(0) = 1 would round the
// other terms away, so we sum those alone and use log1p. A total of 0 means that the whole row is
// -inf, and gives NaN.
Expr log_sum_of(const Rows& rows, const Expr& shifted, const Expr& exponentials,
                const Expr& total) {
  const Expr rest = rows.sum(select(shifted < 0, exponentials, 0));
  return select(total < 1.5, select(total > 0, log1p(rest), kNaN), log(total));
}

}  // namespace

Distribution::Distribution(const Rows& rows, const Expr& logits)
    : max(lowering::max(logits, rows.axis())),
      shifted(logits - max),
      exponentials(exp(shifted)),
      total(rows.sum(exponentials)),
      log_sum(log_sum_of(rows, shifted, exponentials, total)),
      p(exponentials / total) {}

Expr scaled(const Expr& x, double scale) {
  if (scale > 0) return x * scale;
  return select(abs(x) < kInfinity, x * scale, x);
}

Expr Transform::operator()(const Expr& x) const {
  const Expr z = scaled(x, scale);
  return cap == 0 ? z : select(abs(x) < kInfinity, cap * tanh(z / cap), x);
}

Expr Transform::pass_back(const Expr& x, const Expr& gradient) const {
  if (cap == 0) return times(scale, gradient);
  return times(4 * scale * sigmoid_slope(scaled(x, scale) * (2 / cap)), gradient);
}

Expr through_softmax(const Rows& rows, const Expr& upstream, const Expr& p) {
  return times(p, upstream - rows.sum(times(p, upstream)));
}

Expr residual(const Rows& rows, const Expr& a, const Expr& p) {
  const Expr confident = p > 0.75;
  const Expr other_a = rows.sum(select(confident, 0, a));
  const Expr other_p = rows.sum(select(confident, 0, p));
  return select(confident, other_a * p - a * other_p, rows.sum(a) * p - a);
}

namespace {

// Shifting a row by an infinite maximum would make it NaN.
Expr finite_shift(const Expr& max) { return select(abs(max) < kInfinity, max, 0); }

void softmax(Call& call) {
  const Rows rows(call, call.primary());
  Expr z = scaled(Rows::full(call.get("x")), call.real("scale", 1));
  if (call.has("mask")) {
    const Expr mask = call.raw("mask");
    z = mask.dtype() == DType::kBool ? select(mask, z, -kInfinity) : z + call.get("mask");
  }
  const Distribution softmax(rows, z);
  if (call.integer("masked_rows") != OAR_MASKED_ROWS_ZERO) return call.set("y", softmax.p);
  const Expr unmasked = rows.sum(select(equal(z, -kInfinity), 0, 1, call.dtype()));
  call.set("y", select(unmasked > 0, softmax.p, 0));
}

void softmin(Call& call) {
  call.set("y", Distribution(Rows(call, call.primary()), -Rows::full(call.get("x"))).p);
}

Rule softmax_grad(double sign) {
  return [sign](Call& call) {
    const Rows rows(call, call.primary());
    const Expr gradient = through_softmax(rows, call.get("upstream"), Rows::full(call.get("y")));
    call.set("grad_x", times(sign * call.real("scale", 1), gradient));
    call.set("grad_mask", gradient);
  };
}

void log_softmax(Call& call) {
  call.set("y", Distribution(Rows(call, call.primary()), Rows::full(call.get("x"))).log_p());
}

void log_softmax_grad(Call& call) {
  const Rows rows(call, call.primary());
  call.set("grad_x", residual(rows, -call.get("upstream"), exp(Rows::full(call.get("y")))));
}

void logsumexp(Call& call) {
  const Rows rows(call, call.primary());
  const Expr x = Rows::full(call.get("x"));
  const Distribution softmax(rows, x);
  const Expr shift = finite_shift(softmax.max);
  const Expr y =
      select(softmax.total > 0, softmax.logsumexp(), shift + log(rows.sum(exp(x - shift))));
  call.set("y", call.integer("keepdims") != 0 ? y : rows.squeezed(y));
}

void logsumexp_grad(Call& call) {
  const Rows rows(call, call.primary());
  const Expr p = Distribution(rows, Rows::full(call.get("x"))).p;
  call.set("grad_x", times(rows.per_row(call.get("upstream")), p));
}

}  // namespace

void add_softmax_rules(Rules& rules) {
  rules["softmax"] = softmax;
  rules["softmax_grad"] = softmax_grad(1);
  rules["softmin"] = softmin;
  rules["softmin_grad"] = softmax_grad(-1);
  rules["log_softmax"] = log_softmax;
  rules["log_softmax_grad"] = log_softmax_grad;
  rules["logsumexp"] = logsumexp;
  rules["logsumexp_grad"] = logsumexp_grad;
}

}  // namespace oar::graph::lowering
