#pragma once

#include "runtime/registry.h"

namespace oar {

// The process's registry: the built-in back ends, then the plug-ins.
Registry& builtin_registry();

}  // namespace oar
