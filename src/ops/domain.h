#pragma once

#include "ops/arguments.h"

namespace oar {

// Throws Error for the first input value, in row-major order, that is outside its operand's domain.
// It is slow, and reads host memory: fast kernels only notice that there is such a value.
void check_domains(const Arguments& arguments);

}  // namespace oar
