// Draws calls of the CTC ops, whose lengths, labels and scores must fit each other.
#pragma once

#include "conformance/inputs/cases.h"
#include "conformance/runner/problem.h"

namespace oar::conformance {

// A shape of three dimensions is [frames, batch, classes]. Any other gives its last size to the
// classes, and shares the rest between the frames and the batch.
Problem draw_ctc_problem(const OpDecl& op, DType dtype, const Case& spec);

}  // namespace oar::conformance
