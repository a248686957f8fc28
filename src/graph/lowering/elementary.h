// Functions that the rules share, built from primitives. They propagate NaN, and at an infinite
// argument they return the function's limit.
#pragma once

#include <limits>

#include "graph/lowering/primitives.h"

namespace oar::graph::lowering {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// `value`, or NaN where x is.
Expr keeping_nan(const Expr& x, const Expr& value);
// `value`, but with the derivatives of `model`. It is for a clamp that only guards a division, and
// for a formula whose own derivative would cancel.
Expr with_slope_of(const Expr& model, const Expr& value);
// A product in which 0 times an infinity is 0.
Expr times(const Expr& a, const Expr& b);
// upstream / divisor, or 0 for a divisor of 0.
Expr divide_upstream(const Expr& upstream, const Expr& divisor);

Expr abs(const Expr& x);
Expr at_least(const Expr& x, const Expr& floor);
Expr at_most(const Expr& x, const Expr& ceiling);
Expr step(const Expr& x);  // 1 above 0, else 0
Expr sign(const Expr& x);

Expr log1p(const Expr& x);
Expr expm1(const Expr& x);
Expr sigmoid(const Expr& x);
Expr sigmoid_slope(const Expr& x);
Expr softplus(const Expr& x);
Expr normal_density(const Expr& x);
Expr normal_cdf(const Expr& x);

// The product of x's sizes along `axes`, in x's dtype. It is a plain number unless one of the sizes
// depends on the batch.
Expr count(const Expr& x, const Shape& axes);
Expr sum_all(const Expr& x);
// Sums x down to `shape`, over the dimensions that a broadcast from `shape` would expand.
Expr sum_to(const Expr& x, const Shape& shape);

}  // namespace oar::graph::lowering
