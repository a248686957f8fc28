#pragma once

#include "ops/arguments.h"

namespace oar {

// Throws Error for the first input value, in row-major order, that is outside its operand's domain.
// It is slow, and reads host memory: fast kernels only notice that there is such a value.
void check_domains(const Arguments& arguments);

// The same complaint for a value that a device has met: `label` if it is a class, else `value`.
// For CTC, `label` may be a length too, `classes` is its limit, and `value` numbers the sequence.
std::string domain_message(const OperandDecl& input, int64_t classes, int64_t label, double value);

}  // namespace oar
