#pragma once

#include <string>

#include "conformance/inputs/cases.h"
#include "conformance/runner/problem.h"
#include "conformance/runner/staging.h"

namespace oar::conformance {

struct Verdict {
  double worst = 0;
  std::string failure = {};  // empty if the case passed
  bool declined = false;     // the failure is that the device said it cannot do this case
};

// Whether the reference is precise enough, on this system, to judge results in this type.
bool can_judge_values(DType dtype);

// Runs a valid call on the target, and judges every output element and every byte around them. If
// the values cannot be judged, each need only have been written.
Verdict judge(const Target& target, const Problem& problem);

Verdict run_trial(const Target& target, const OpDecl& op, DType dtype, const Case& spec);

}  // namespace oar::conformance
