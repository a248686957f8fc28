#include "api/builtin.h"

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"

namespace oar {

const Registry& builtin_registry() {
  // Never destroyed: another thread may still be in a call while the process exits.
  static const auto* const registry = new Registry({cpu::backend(), reference::backend()});
  return *registry;
}

}  // namespace oar
