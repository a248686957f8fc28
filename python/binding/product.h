#pragma once

#include <nanobind/nanobind.h>

namespace oar::python {

void bind_product(nanobind::module_& module);

}  // namespace oar::python
