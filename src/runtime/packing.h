// The way out for layouts that the planner cannot merge into a few dimensions: dense copies of the
// operands in the workspace. The copies are made on the host.
#pragma once

#include <cstddef>

#include "ops/arguments.h"

namespace oar {

size_t packed_bytes(const Arguments& arguments);

// The same call on dense tensors in `workspace`, which may be null to see the layout alone.
Arguments packed_arguments(const Arguments& arguments, std::byte* workspace);

void pack_inputs(const Arguments& original, const Arguments& packed);
void unpack_outputs(const Arguments& packed, const Arguments& original);

}  // namespace oar
