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

// Runs a call whose tensors are in host memory. For any other device, their bytes and those in
// `surroundings` go there first, keeping their alignment, and come back after, even if it fails.
// Throws Error, and does so too for a write beyond the workspace.
void run_staged(const Target& target, const Arguments& arguments,
                std::vector<std::span<std::byte>> surroundings = {},
                const oar_executor* executor = nullptr);

}  // namespace oar::conformance
