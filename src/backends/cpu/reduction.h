// The arithmetic that reduced losses share.
#pragma once

#include "ops/arguments.h"

namespace oar::cpu {

inline double scalar_of(const Tensor& tensor) { return load_element(tensor.data, tensor.dtype); }

// What a mean multiplies gradients by. A mean over nothing has gradient 0.
inline double gradient_factor(double divisor) { return divisor == 0 ? 0 : 1 / divisor; }

}  // namespace oar::cpu
