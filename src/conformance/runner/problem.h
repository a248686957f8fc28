#pragma once

#include <string>

#include "conformance/runner/buffer.h"
#include "runtime/registry.h"

namespace oar::conformance {

// A complete call. Its inputs hold values, and its outputs the filler of a new Buffer. An output
// that is in place shares its input's buffer.
struct Problem {
  const OpDecl& op;
  OptionValues options;
  Operands operands;

  Arguments bind() const;
  // The same call on dense copies, with every float type widened to float64.
  Problem widened() const;
  void run_reference(const Registry& registry) const;
  std::string describe() const;
};

// The op that a gradient op differentiates, or any other op itself.
const OpDecl& forward_of(const OpDecl& op);

}  // namespace oar::conformance
