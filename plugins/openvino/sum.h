#pragma once

#include "nodes.h"

namespace oar::openvino {

// The sum of x over the sorted `axes`, with an error that hardly grows with the number of terms.
Value accurate_sum(Value x, const std::vector<int64_t>& axes, bool keepdims);

}  // namespace oar::openvino
