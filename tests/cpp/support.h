#pragma once

#include <gtest/gtest.h>

#include <limits>
#include <string>
#include <vector>

#include "api/builtin.h"
#include "conformance/inputs/draw.h"

namespace oar::test {

using conformance::Buffer;
using conformance::Case;
using conformance::Layout;
using conformance::Problem;
using conformance::Values;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Device {
  std::string name;
  std::string provider;
};

std::ostream& operator<<(std::ostream& out, const Device& device);

// The reference, and every provider that this machine can run. If OARLOCK_TEST_ISA is set, that
// provider of the cpu alone, which must be its default.
std::vector<Device> all_devices();

// OARLOCK_TEST_ONE_IN, or 1: the long sweeps run one in this many of each op and dtype's cases.
int one_in();

Problem draw(const OpDecl& op, DType dtype, const Case& spec);
// The same inputs, and outputs of its own.
Problem twin_of(Problem problem);
// Turns on the head's sampled gradients, which no draw does, if the op has them.
void sample_gradients(Problem& problem);

// These supply the workspace, and throw Error.
void run(const Device& device, const Arguments& arguments, const oar_executor* executor = nullptr);
void run(const Device& device, const Problem& problem, const oar_executor* executor = nullptr);

// Whether two solved problems have the same outputs to the bit. All NaNs count as one.
testing::AssertionResult same_results(const Problem& a, const Problem& b);
bool same_bits(double a, double b);

}  // namespace oar::test
