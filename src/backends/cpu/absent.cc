// Stands in for the back end in a build without it. It still claims host tensors, so that they get
// an error and not the reference, which is far slower.
#include "backends/cpu/backend.h"

namespace oar::cpu {

Backend backend() {
  return {.device = "cpu",
          .description = "vector kernels, one provider for each instruction set",
          .memory = OAR_DEVICE_CPU,
          .providers = {},
          .unavailable = "this build left it out (-DOARLOCK_CPU=OFF)"};
}

}  // namespace oar::cpu
