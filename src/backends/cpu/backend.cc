#include "backends/cpu/backend.h"

namespace oar::cpu {

Backend backend() { return {"cpu", "", OAR_DEVICE_CPU, {{"none", {}}}}; }

}  // namespace oar::cpu
