#pragma once

#include <string>

#include "conformance/cases.h"
#include "conformance/problem.h"

namespace oar::conformance {

struct Target {
  const Registry& registry;
  const char* device;
  const char* provider;
};

struct Verdict {
  double worst = 0;
  std::string failure = {};  // empty if the case passed
};

// Runs a valid call on the target, and judges every output element and every byte around them.
Verdict judge(const Target& target, const Problem& problem);

Verdict run_trial(const Target& target, const OpDecl& op, DType dtype, const Case& spec);

}  // namespace oar::conformance
