// The GPU code that this build holds.
#pragma once

#include <vector>

namespace oar::cuda {

// Architectures are numbered as in nvcc: 90 is sm_90. Both lists are empty if CMake was not told.
struct BuiltCode {
  std::vector<int> machine_code;
  std::vector<int> ptx;
};

// The emulator has its own definition.
BuiltCode built_code();

// A kernel that does nothing. It is built like all the others, so the driver's account of it tells
// which of their versions a GPU has loaded.
const void* empty_kernel();

}  // namespace oar::cuda
