// The arithmetic that reduced losses share.
#pragma once

#include <array>
#include <cstdint>

#include "ops/arguments.h"

namespace oar::cpu {

// Always inlined, so that it is vectorised for the caller's instruction set.
template <class T>
[[gnu::always_inline]] inline double sum_of(const T* values, int count) {
  constexpr int kWidth = 8;
  std::array<double, kWidth> sums = {};
  int i = 0;
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    for (int k = 0; k < kWidth; ++k) {
      const T* at = values + i + k;
      sums[k] += (at[0] + at[kWidth]) + (at[2 * kWidth] + at[3 * kWidth]);
    }
  }
  double sum = 0;
  for (; i < count; ++i) sum += values[i];
  for (const double part : sums) sum += part;
  return sum;
}

inline double scalar_of(const Tensor& tensor) { return load_element(tensor.data, tensor.dtype); }

// What a mean multiplies gradients by. A mean over nothing has gradient 0.
inline double gradient_factor(double divisor) { return divisor == 0 ? 0 : 1 / divisor; }

}  // namespace oar::cpu
