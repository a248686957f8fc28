#pragma once

#include <nanobind/nanobind.h>

namespace oar::python {

void bind_prepared_head(nanobind::module_& module);

}  // namespace oar::python
