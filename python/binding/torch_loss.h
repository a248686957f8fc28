#pragma once

#include <nanobind/nanobind.h>

namespace oar::python {

// After bind_torch_op().
void bind_torch_loss(nanobind::module_& module);

}  // namespace oar::python
