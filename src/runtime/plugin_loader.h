#pragma once

#include <string>
#include <vector>

#include "runtime/registry.h"

namespace oar {

// Does nothing for a library that `registry` already has. Throws Error.
void load_plugin(Registry& registry, const std::string& path);

// Loads the plug-ins that OARLOCK_PLUGINS names, then those that came with the core. Returns a back
// end without kernels for each that failed, or that was not built.
std::vector<Backend> discover_plugins(Registry& registry);

}  // namespace oar
