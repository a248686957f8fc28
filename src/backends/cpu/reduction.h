// The arithmetic that reduced losses share.
#pragma once

#include <optional>

#include "formulas/rows/denominator.h"
#include "ops/arguments.h"

namespace oar::cpu {

inline double scalar_of(const Tensor& tensor) { return load_element(tensor.data, tensor.dtype); }

// What a cross-entropy's sum is divided by, unless that depends on the rows. `tensor` may be null.
template <class Options>
std::optional<double> fixed_divisor(const Options& options, const Tensor* tensor) {
  if (options.reduction != OAR_REDUCTION_MEAN) return 1;
  if (tensor != nullptr) return scalar_of(*tensor);
  return options.divisor != 0 ? std::optional(options.divisor) : std::nullopt;
}

}  // namespace oar::cpu
