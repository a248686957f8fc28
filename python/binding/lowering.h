#pragma once

#include <nanobind/nanobind.h>

namespace oar::python {

// `lower_op`, which oarlock/_core.pyi explains.
void bind_lowering(nanobind::module_& module);

}  // namespace oar::python
