#include "conformance/trial.h"

#include <cmath>

#include "base/error.h"
#include "conformance/bounds.h"
#include "conformance/draw.h"
#include "runtime/dispatch.h"

namespace oar::conformance {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

bool is_output(const Problem& problem, int input) {
  return std::ranges::count(problem.operands, problem.operands[input]) > 1;
}

// Returns what went wrong, other than in the outputs' values, or nothing.
std::string run_guarded(const Target& target, const Problem& problem, oar_status expected) {
  const OpDecl& op = problem.op;
  std::vector<std::vector<std::byte>> before(op.input_count());
  for (int i = 0; i < op.input_count(); ++i) {
    if (problem.operands[i]) before[i] = problem.operands[i]->memory();
  }

  std::optional<Buffer> workspace;
  try {
    const Arguments arguments = problem.bind();
    const Launch launch(target.registry, arguments, target.device, target.provider);
    const size_t bytes = launch.workspace_bytes();
    workspace.emplace(DType::kU8, Dims{static_cast<int64_t>(bytes)}, Layout::kMisaligned);
    launch.run(nullptr, nullptr, workspace->tensor().data, bytes);
    if (expected != OAR_OK) return "a value outside its domain was accepted";
  } catch (const Error& error) {
    if (error.status() != expected) return concat("the call failed: ", error.what());
  }

  if (workspace && !workspace->surroundings_intact()) return "wrote outside the workspace";
  for (int i = 0; i < op.operand_count(); ++i) {
    const Buffer* buffer = problem.operands[i].get();
    if (buffer == nullptr) continue;
    if (i >= op.input_count()) {
      if (!buffer->surroundings_intact()) return concat("wrote outside ", op.operand(i).name);
    } else if ((expected != OAR_OK || !is_output(problem, i)) && buffer->memory() != before[i]) {
      return concat("changed the input ", op.operand(i).name);
    }
  }
  return {};
}

// The inputs at a position, where they line up with the output.
std::string inputs_at(const Problem& exact, const Dims& shape, int64_t position) {
  std::string text;
  for (int i = 0; i < exact.op.input_count(); ++i) {
    const Buffer* input = exact.operands[i].get();
    if (input == nullptr || !(input->tensor().shape == shape)) continue;
    text += concat(text.empty() ? " for " : ", ", exact.op.inputs[i].name, " = ",
                   number_text(input->get(position)));
  }
  return text;
}

}  // namespace

Verdict judge(const Target& target, const Problem& problem) {
  const OpDecl& op = problem.op;
  const Problem exact = problem.widened();
  exact.run_reference(target.registry);
  const Bounds bounds(exact, problem.operands[op.primary]->dtype());

  Verdict verdict = {0, run_guarded(target, problem, OAR_OK)};
  if (!verdict.failure.empty()) return verdict;
  for (int output = op.input_count(); output < op.operand_count(); ++output) {
    const Buffer* result = problem.operands[output].get();
    for (int64_t i = 0; result != nullptr && i < result->size(); ++i) {
      const bool unwritten = result->holds_filler(i);
      const double ratio =
          unwritten ? kUnbounded : bounds.error_ratio(output, i, result->get(i), result->dtype());
      if (ratio <= verdict.worst) continue;
      verdict.worst = ratio;
      if (ratio <= 1) continue;
      verdict.failure = concat(
          op.operand(output).name, result->tensor().position(i), ": expected ",
          number_text(exact.operands[output]->get(i)), inputs_at(exact, result->tensor().shape, i),
          ", got ", unwritten ? "nothing written" : number_text(result->get(i)),
          std::isinf(ratio) ? "" : concat(", which is off by ", ratio, " times the bound"));
    }
  }
  return verdict;
}

Verdict run_trial(const Target& target, const OpDecl& op, DType dtype, const Case& spec) {
  const reference::DefaultFloatMode mode;
  const Problem problem = draw_problem(target.registry, op, dtype, spec);
  Verdict verdict = spec.out_of_range ? Verdict{0, run_guarded(target, problem, OAR_OUT_OF_RANGE)}
                                      : judge(target, problem);
  if (!verdict.failure.empty()) verdict.failure += concat(" (", problem.describe(), ")");
  return verdict;
}

}  // namespace oar::conformance
