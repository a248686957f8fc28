// The sums that reduce a loss, and the divisor of a mean. They are in double, in an order that
// depends only on the number of terms.
#pragma once

#include <cmath>

#include "backends/cuda/runtime/call.h"
#include "formulas/rows/denominator.h"

namespace oar::cuda {

// A compensated sum: `lost` is the rounding error so far. A plain sum of many equal float64 terms
// rounds the same way each time, so its error grows with the count.
struct Compensated {
  double sum;
  double lost;

  OAR_HOST_DEVICE double value() const { return std::isfinite(sum) ? sum + lost : sum; }

  friend OAR_HOST_DEVICE Compensated operator+(Compensated a, Compensated b) {
    const double sum = a.sum + b.sum;
    const double of_b = sum - a.sum;
    return {sum, (a.lost + b.lost) + ((a.sum - (sum - of_b)) + (b.sum - of_b))};
  }
};

// A number that the host knows, or one that an earlier kernel finds.
struct Divisor {
  Denominator known = {};
  const Denominator* found = nullptr;

  OAR_HOST_DEVICE Denominator get() const { return found != nullptr ? *found : known; }
  OAR_HOST_DEVICE double value() const { return get().value; }
  OAR_HOST_DEVICE double factor() const { return get().factor; }
};

inline Divisor known_divisor(double value) { return {Denominator::of(value)}; }

// A dense array in the device's memory.
struct Terms {
  void* data;
  DType dtype;
  int64_t count;
};

Divisor sum_as_divisor(Call& call, const Terms& terms);
void write_mean(Call& call, const Terms& terms, const Divisor& divisor, const View& result);

// The block size for this many parallel items: a power of two, and at least one warp.
int threads_for(int64_t items, int most = 256);

}  // namespace oar::cuda
