#pragma once

#include "runtime/registry.h"

namespace oar {

// The process's registry, holding the built-in back ends.
const Registry& builtin_registry();

}  // namespace oar
