#include "api/builtin.h"

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "runtime/plugin_loader.h"

namespace oar {

Registry& builtin_registry() {
  // Never destroyed: another thread may still be in a call while the process exits.
  static auto* const registry =
      new Registry({cpu::backend(), reference::backend()}, discover_plugins);
  return *registry;
}

}  // namespace oar
