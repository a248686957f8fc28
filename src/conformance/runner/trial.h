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

// Whether the reference is precise enough, on this system, to hold results in this type to their
// declared bounds. If not, they are held to wider ones.
bool can_check_full_bounds(DType dtype);

// Runs a valid call on the target, and judges every output element and every byte around them.
Verdict judge(const Target& target, const Problem& problem);

Verdict run_trial(const Target& target, const OpDecl& op, DType dtype, const Case& spec);

}  // namespace oar::conformance
