#pragma once

#include "conformance/inputs/cases.h"
#include "conformance/runner/problem.h"

namespace oar::conformance {

// Draws the rest of a case from the op's declaration: options, optional operands, dtypes and
// values. Tensors that a forward op would have saved are computed by the reference in `registry`.
Problem draw_problem(const Registry& registry, const OpDecl& op, DType dtype, const Case& spec);

}  // namespace oar::conformance
