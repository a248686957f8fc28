// The reference's arithmetic. It is wider than float64, so that it can judge float64 kernels.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

namespace oar::reference {

using Real = long double;
using Row = std::vector<Real>;

inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
inline constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

// A product in which 0 times an infinity is 0. 0 times NaN is still NaN.
inline Real times(Real a, Real b) {
  return (a == 0 && std::isinf(b)) || (b == 0 && std::isinf(a)) ? 0 : a * b;
}

// The larger of the two, or NaN if `value` is.
inline Real at_least(Real value, Real floor) { return value < floor ? floor : value; }

inline Real sigmoid(Real x) { return 1 / (1 + std::exp(-x)); }
inline Real softplus(Real x) { return at_least(x, 0) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace oar::reference
