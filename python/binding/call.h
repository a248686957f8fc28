#pragma once

#include <nanobind/nanobind.h>

#include "ops/arguments.h"

namespace oar::python {

// Whether a call on the host is too short to release the GIL for.
bool is_small(const Arguments& arguments);

// Runs any op on Python arrays. `Op.run` in oarlock/_core.pyi describes the arguments.
nanobind::tuple run_op(const OpDecl& op, const nanobind::tuple& inputs,
                       const nanobind::dict& options, const nanobind::tuple& wanted, bool wide,
                       nanobind::handle out, nanobind::handle device, nanobind::handle provider,
                       bool vetted, bool contiguous);

}  // namespace oar::python
