#pragma once

#include <oarlock/plugin.h>

#include <vector>

#include "runtime/backend.h"

namespace oar {

// Checks and copies what a plug-in's entry point returned. It starts no driver. Throws Error.
std::vector<Backend> import_plugin(const oar_plugin& source);

}  // namespace oar
