#pragma once

#include <optional>

#include "runtime/backend.h"

namespace oar::cpu {

// The call's loop with its rows in the order in which the output has them, if that is much quicker
// than the input's order. Only for an op that sums nothing over its rows.
std::optional<Loop> in_order_of_output(const KernelCall& call, int output);

}  // namespace oar::cpu
