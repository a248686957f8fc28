// The host's side of kernels/pointwise.cl.
#pragma once

#include "ops.h"

namespace oar::opencl::pointwise {

// The indices of the kernel's operands, and of its flag in Plan::numbers.
enum { kInputs = 0, kUpstream = 4, kDivisor, kValue, kGradients };
enum { kIsReduced = kMostNumbers - 1 };

enum Domain : uint8_t { kAnything, kProbability, kZeroOrOne, kNonNegative };

// A function in one of the files in kernels/. See terms.cl.
struct Formula {
  std::string_view file;
  std::string name;
  int inputs = 1;
  int gradients = 1;
  int constants = 0;
  bool is_loss = false;
  std::array<Domain, 3> domains = {};
};

// Ops with the same formula get the same program.
const Program& program_of(const Formula& formula);

using Constants = std::vector<double>;

// The named fields of a call's options.
template <auto... kFields>
Constants fields(const Job& job) {
  const auto read = [&]<class Options, class T>(T Options::*field) {
    return static_cast<double>(job.options<Options>().*field);
  };
  return {read(kFields)...};
}

inline Constants no_constants(const Job& /*job*/) { return {}; }

// For a call whose operands are [upstream,] inputs..., [value,] gradients...
Launch prepare(const Job& job, bool is_gradient, const Constants& constants);

}  // namespace oar::opencl::pointwise
