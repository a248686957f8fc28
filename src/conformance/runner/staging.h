#pragma once

#include <span>
#include <vector>

#include "runtime/registry.h"

namespace oar::conformance {

struct Target {
  const Registry& registry;
  const char* device;
  const char* provider;
};

// Runs a call whose tensors are in host memory. For a device with its own memory, the tensors and
// `surroundings` are copied there with the same alignment, and copied back afterwards, even if the
// call fails. Throws Error if it fails, or writes beyond the workspace.
void run_staged(const Target& target, const Arguments& arguments,
                std::vector<std::span<std::byte>> surroundings = {},
                const oar_executor* executor = nullptr);

}  // namespace oar::conformance
