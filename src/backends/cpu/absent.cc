// Stands in for the back end in a build without it. It still claims host tensors, so that they get
// an error and not the reference, which is far slower.
#include "backends/cpu/backend.h"
#include "backends/cpu/prepared/scorer.h"
#include "base/error.h"

namespace oar::cpu {

Backend backend() {
  return {.device = "cpu",
          .description = "vector kernels, one provider for each instruction set",
          .memory = OAR_DEVICE_CPU,
          .providers = {},
          .unavailable = "this build left it out (-DOARLOCK_CPU=OFF)"};
}

std::unique_ptr<prepared::Scorer> prepared::make_scorer(std::string_view /*provider*/,
                                                        const oar_executor& /*executor*/,
                                                        const Layer& /*layer*/,
                                                        const MatrixView& /*calibration*/) {
  fail(OAR_UNSUPPORTED, "device \"cpu\" is unavailable: ", backend().unavailable);
}

}  // namespace oar::cpu
