// The way out for layouts that the planner cannot merge into a few dimensions, or that a plug-in
// declines: dense copies of the operands in the workspace.
#pragma once

#include <cstddef>

#include "ops/arguments.h"
#include "runtime/device.h"

namespace oar {

size_t packed_bytes(const Arguments& arguments);

// The same call on dense tensors in `workspace`, which may be null, to see the layout alone.
Arguments packed_arguments(const Arguments& arguments, std::byte* workspace);

void pack_inputs(const Device& device, void* stream, const Arguments& original,
                 const Arguments& packed);
void unpack_outputs(const Device& device, void* stream, const Arguments& packed,
                    const Arguments& original);

}  // namespace oar
