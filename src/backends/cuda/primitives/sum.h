// The sums that reduce a loss, and the divisor of a mean. They are in double, in an order that
// depends only on the number of terms.
#pragma once

#include "backends/cuda/runtime/call.h"

namespace oar::cuda {

// A mean over nothing has gradient 0.
OAR_HOST_DEVICE double gradient_factor(double divisor) { return divisor == 0 ? 0 : 1 / divisor; }

// A number that the host knows, or one that an earlier kernel finds.
struct Divisor {
  struct Numbers {
    double value;
    double factor;  // for gradients
  };

  Numbers known = {1, 1};
  const Numbers* found = nullptr;

  OAR_HOST_DEVICE double value() const { return found != nullptr ? found->value : known.value; }
  OAR_HOST_DEVICE double factor() const { return found != nullptr ? found->factor : known.factor; }
};

inline Divisor known_divisor(double value) { return {{value, gradient_factor(value)}}; }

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
