#pragma once

#include <nanobind/nanobind.h>

namespace oar::python {

// Adds `ops`, the declared ops by name, and the classes that describe them.
void bind_declarations(nanobind::module_& module);

}  // namespace oar::python
