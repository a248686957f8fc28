#include "support.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "conformance/runner/staging.h"

namespace oar::test {

std::ostream& operator<<(std::ostream& out, const Device& device) {
  std::string name = device.name + '_' + device.provider;
  std::ranges::replace(name, '-', '_');  // which a test's name cannot hold
  return out << name;
}

std::vector<Device> all_devices() {
  std::vector<Device> devices;
  for (const Backend* backend : builtin_registry().backends()) {
    for (size_t i = 0; i < backend->providers.size(); ++i) {
      if (!why_unavailable(*backend, i).empty()) continue;
      devices.push_back({backend->device, backend->providers[i].name});
    }
  }
  const char* isa = std::getenv("OARLOCK_TEST_ISA");
  if (isa == nullptr) return devices;
  if (devices.front().provider != isa) {
    fail(OAR_UNSUPPORTED, "OARLOCK_TEST_ISA: expected ", isa, " to be chosen, got ",
         devices.front());
  }
  return {devices.front()};
}

int one_in() {
  const char* text = std::getenv("OARLOCK_TEST_ONE_IN");
  return text != nullptr ? std::max(std::stoi(text), 1) : 1;
}

Problem draw(const OpDecl& op, DType dtype, const Case& spec) {
  return conformance::draw_problem(builtin_registry(), op, dtype, spec);
}

Problem twin_of(Problem problem) {
  for (auto& output : std::span(problem.operands).subspan(problem.op.input_count())) {
    if (output) output = std::make_shared<Buffer>(output->dtype(), output->tensor().shape);
  }
  return problem;
}

void sample_gradients(Problem& problem) {
  for (const OptionDecl& field : problem.op.options.fields()) {
    if (field.name == "gradient_sampling") problem.options.set(field.offset, 0.25);
  }
}

void run(const Device& device, const Arguments& arguments, const oar_executor* executor) {
  conformance::run_staged({builtin_registry(), device.name.c_str(), device.provider.c_str()},
                          arguments, {}, executor);
}

void run(const Device& device, const Problem& problem, const oar_executor* executor) {
  run(device, problem.bind(), executor);
}

bool same_bits(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

testing::AssertionResult same_results(const Problem& a, const Problem& b) {
  for (int output = a.op.input_count(); output < a.op.operand_count(); ++output) {
    if (a.operands[output] == nullptr) continue;
    const std::vector<double> first = a.operands[output]->values();
    const std::vector<double> second = b.operands[output]->values();
    if (first.empty() || std::memcmp(first.data(), second.data(), first.size() * 8) == 0) continue;
    for (size_t i = 0; i < first.size(); ++i) {
      if (same_bits(first[i], second[i])) continue;
      return testing::AssertionFailure()
             << a.op.name << ": element " << i << " of " << a.op.operand(output).name << " is "
             << number_text(first[i]) << " and " << number_text(second[i]) << " (" << a.describe()
             << ')';
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace oar::test
