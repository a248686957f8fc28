#pragma once

#include <nanobind/nanobind.h>

#include "ops/options.h"

namespace oar::python {

// The op's option struct, with the named fields set. Throws Error.
OptionValues read_options(const OptionsDecl& declared, const nanobind::dict& given);

}  // namespace oar::python
