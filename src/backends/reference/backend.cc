#include "backends/reference/backend.h"

namespace oar::reference {

Backend backend() { return {"reference", "", OAR_DEVICE_CPU, {{"none", {}}}}; }

}  // namespace oar::reference
