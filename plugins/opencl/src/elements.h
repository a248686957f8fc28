// Single elements of the kernels' dtypes, on the host.
#pragma once

#include <oarlock/types.h>

#include "plan.h"

namespace oar::opencl {

// kF32 and so on, or kAbsent for a dtype that the kernels do not know.
int32_t type_of(oar_dtype dtype);

double value_of(int32_t type, int64_t bits);

// Rounds `value` to the given float type, as storing and loading it would.
double rounded_to(int32_t type, double value);

}  // namespace oar::opencl
