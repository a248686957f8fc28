#include "pointwise.h"

namespace oar::opencl::pointwise {

const Program& program_of(const Formula& formula) {
  std::string apply = formula.name + "(upstream";
  for (int i = 0; i < formula.inputs; ++i) apply += ", inputs[" + std::to_string(i) + ']';
  for (int i = 0; i < formula.constants; ++i) apply += ", number(call, " + std::to_string(i) + ')';
  const auto& [first, second, third] = formula.domains;
  return program({"terms.cl", formula.file, "pointwise.cl"},
                 define("APPLY", apply + ')') + define("INPUTS", formula.inputs) +
                     define("GRADIENTS", formula.gradients) +
                     define("DOMAINS", first | second << 2 | third << 4) +
                     define("IS_LOSS", formula.is_loss ? 1 : 0));
}

Launch prepare(const Job& job, bool is_gradient, const Constants& constants) {
  std::array<int, kMostOperands> operands = {};
  operands.fill(kNone);
  int next = 0;
  if (is_gradient) operands[kUpstream] = next++;
  for (int slot = kInputs; next < job.call.input_count; ++slot) operands.at(slot) = next++;
  for (int i = 0; i < job.call.output_count; ++i) {
    operands.at((is_gradient ? kGradients : kValue) + i) = next++;
  }
  Launch launch = job.prepare(operands);
  for (int i = 0; i < std::ssize(constants); ++i) launch.set_real(i, constants[i]);
  return launch;
}

}  // namespace oar::opencl::pointwise
