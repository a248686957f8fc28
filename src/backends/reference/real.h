// The reference's arithmetic, in the widest type that the system has.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

namespace oar::reference {

#ifdef OAR_NARROW_REFERENCE  // for testing what a system without a wider type gets
using Real = double;
#else
using Real = long double;
#endif
using Row = std::vector<Real>;

// Only then can the reference judge a float64 kernel. On Apple Silicon, and with Microsoft's ABI, a
// long double is just a double.
inline constexpr bool kIsWiderThanFloat64 =
    std::numeric_limits<Real>::digits > std::numeric_limits<double>::digits;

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
