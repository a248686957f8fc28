#pragma once

#include <nanobind/nanobind.h>

namespace oar::python {

void bind_graph(nanobind::module_& module);

}  // namespace oar::python
