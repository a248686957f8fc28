#include "graph/lowering/elementary.h"

#include <cmath>
#include <numbers>

namespace oar::graph::lowering {
namespace {

bool is_double(const Expr& x) { return x.dtype() == DType::kF64; }

// The sum of coefficient(i) x^i for i below `terms`.
template <class Coefficient>
Expr series(const Expr& x, int terms, Coefficient coefficient) {
  Expr total = coefficient(terms - 1);
  for (int i = terms - 2; i >= 0; --i) total = total * x + coefficient(i);
  return total;
}

}  // namespace

Expr keeping_nan(const Expr& x, const Expr& value) { return select(equal(x, x), value, x); }

// oarlock/_derivatives.py differentiates only the first branch of a select on x == x. For a NaN,
// the second branch is always the one that is taken.
Expr with_slope_of(const Expr& model, const Expr& value) {
  const Expr nan = value.builder().typed(kNaN, value.dtype());
  return select(equal(nan, nan), model, value);
}

Expr times(const Expr& a, const Expr& b) {
  const Expr product = a * b;
  const auto is_plain = [](const Expr& x) { return x.is_number() && std::isnormal(x.number()); };
  if (product.is_number() || is_plain(a) || is_plain(b)) return product;
  // The product is NaN if a factor is, or if it is 0 times an infinity. Only in the first case is a
  // + b NaN too, which tells the two apart.
  return select(equal(product, product), product, keeping_nan(a + b, 0));
}

Expr divide_upstream(const Expr& upstream, const Expr& divisor) {
  if (!divisor.is_number()) return select(equal(divisor, 0), 0, upstream / divisor);
  return divisor.is(0) ? 0 : upstream / divisor;
}

Expr abs(const Expr& x) { return select(x < 0, -x, x); }
Expr at_least(const Expr& x, const Expr& floor) { return select(x < floor, floor, x); }
Expr at_most(const Expr& x, const Expr& ceiling) { return select(x > ceiling, ceiling, x); }
Expr step(const Expr& x) { return select(x > 0, 1, keeping_nan(x, 0)); }
Expr sign(const Expr& x) { return select(x < 0, -1, step(x)); }

// log1p and expm1 use a series near 0. The usual tricks that recover the rounding error, such as (1
// + x) - 1, would be simplified away by the runtime's graph compiler.
Expr log1p(const Expr& x) {
  const Expr s = x / (x + 2);  // log1p(x) = 2 atanh(s)
  const Expr near =
      s * series(s * s, is_double(x) ? 9 : 4, [](int i) { return 2.0 / (2 * i + 1); });
  return select(abs(x) < 0.25, near, log(x + 1));
}

Expr expm1(const Expr& x) {
  const Expr near =
      x * series(x, is_double(x) ? 12 : 6, [](int i) { return 1 / std::tgamma(i + 2); });
  return select(abs(x) < 0.25, near, exp(x) - 1);
}

Expr sigmoid(const Expr& x) {
  const Expr e = exp(-abs(x));
  return select(x < 0, e, 1) / (e + 1);
}

Expr sigmoid_slope(const Expr& x) {
  const Expr e = exp(-abs(x));
  return e / ((e + 1) * (e + 1));
}

Expr softplus(const Expr& x) { return at_least(x, 0) + log1p(exp(-abs(x))); }

Expr normal_density(const Expr& x) {
  return exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

// 1 + erf cancels for very negative x. There we use the even part of Laplace's continued fraction
// for the normal distribution's tail. The derivative of erf does not cancel, and is much shorter.
Expr normal_cdf(const Expr& x) {
  constexpr double kTail = -2;
  const Expr a = at_most(-at_most(x, kTail), 40);  // beyond 40, the density is 0
  const int terms = is_double(x) ? 48 : 9;
  Expr fraction = a * a + (4 * terms + 1);
  for (int n = terms; n > 0; --n) fraction = a * a + (4 * n - 3) - (2 * n - 1) * (2 * n) / fraction;
  const Expr direct = erf(x * (std::numbers::sqrt2 / 2)) * 0.5 + 0.5;
  return with_slope_of(direct, select(x < kTail, normal_density(x) * a / fraction, direct));
}

Expr count(const Expr& x, const Shape& axes) {
  Expr product = 1;
  for (const int64_t axis : axes) {
    if (const int64_t size = x.shape()[axis]; size >= 0) {
      product = product * static_cast<double>(size);
    } else {
      const Expr ones = broadcast(1, indices(x, static_cast<int>(axis)));
      product = product * cast(sum_all(ones), x.dtype());
    }
  }
  return product;
}

Expr sum_all(const Expr& x) { return sum(x, axes_from(0, x.rank()), false); }

Expr sum_to(const Expr& x, const Shape& shape) {
  const Expr trailing = sum(x, axes_from(0, x.rank() - static_cast<int>(shape.size())), false);
  Shape stretched;
  for (int d = 0; d < trailing.rank(); ++d) {
    if (trailing.shape()[d] != shape[d]) stretched.push_back(d);
  }
  return sum(trailing, stretched);
}

}  // namespace oar::graph::lowering
