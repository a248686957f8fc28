// Stands in for the back end in a build without it. It still claims host tensors, so that they get
// an error and not the reference, which is far slower.
#include "backends/cpu/backend.h"
#include "backends/cpu/glue.h"

namespace oar::cpu {

Backend backend() {
  return {.device = "cpu",
          .description = "vector kernels, one provider for each instruction set",
          .memory = OAR_DEVICE_CPU,
          .providers = {},
          .unavailable = "this build left it out (-DOARLOCK_CPU=OFF)"};
}

std::unique_ptr<Glue> glue(std::string_view /*provider*/) { return nullptr; }
void add_product(std::string_view, const oar_executor&, const Tensor&, const Tensor&, const Tensor&,
                 std::byte*) {}

}  // namespace oar::cpu
