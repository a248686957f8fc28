#include "conformance/runner/trial.h"

#include <cmath>

#include "base/error.h"
#include "conformance/bounds/bounds.h"
#include "conformance/inputs/draw.h"
#include "platform/default_float_mode.h"
#include "runtime/matmul.h"

namespace oar::conformance {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

bool is_output(const Problem& problem, int input) {
  return std::ranges::count(problem.operands, problem.operands[input]) > 1;
}

bool has_bfloat16_kernel(const Target& target) {
  if (std::string_view(target.device) != "cpu") return false;
  const Registry::Table& table =
      target.registry.select("cpu", target.provider, {OAR_DEVICE_CPU, 0});
  return !table.provider().matmul->bfloat16_kernel().empty();
}

Bounds bounds_for(const Target& target, const Problem& problem, const Problem& exact) {
  const DType dtype = problem.operands[problem.op.primary]->dtype();
  if (target.provider != nullptr && std::string_view(target.provider) == "cudnn") {
    return Bounds::of_vendor(exact, dtype);
  }
  const bool in_bfloat16 = has_bfloat16_product(problem) && has_bfloat16_kernel(target);
  return {exact, dtype, narrowed_gradient(target.device, problem, in_bfloat16), in_bfloat16};
}

// Runs the call, and checks everything but the outputs' values: its status, its inputs and the
// guard zones.
Verdict run_guarded(const Target& target, const Problem& problem, oar_status expected) {
  const OpDecl& op = problem.op;
  std::vector<std::vector<std::byte>> before(op.input_count());
  std::vector<std::span<std::byte>> surroundings;
  for (int i = 0; i < op.operand_count(); ++i) {
    if (problem.operands[i] == nullptr) continue;
    if (i < op.input_count()) before[i] = problem.operands[i]->memory();
    surroundings.emplace_back(problem.operands[i]->memory());
  }

  try {
    run_staged(target, problem.bind(), std::move(surroundings));
    if (expected != OAR_OK) return {0, "a value outside its domain was accepted"};
  } catch (const Error& error) {
    if (error.status() == OAR_UNSUPPORTED) return {0, concat("declined: ", error.what()), true};
    if (error.status() != expected) return {0, concat("the call failed: ", error.what())};
  }

  // An asynchronous device has written its output by the time that it reports a bad value.
  const bool writes = expected == OAR_OK || !target.registry.device_named(target.device).is_host();
  for (int i = 0; i < op.operand_count(); ++i) {
    const Buffer* buffer = problem.operands[i].get();
    if (buffer == nullptr) continue;
    if (i >= op.input_count()) {
      if (!buffer->surroundings_intact()) return {0, concat("wrote outside ", op.operand(i).name)};
    } else if (!(writes && is_output(problem, i)) && buffer->memory() != before[i]) {
      return {0, concat("changed the input ", op.operand(i).name)};
    }
  }
  return {};
}

// For a failure's message: the values at this position of the inputs that have the output's shape.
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

bool can_check_full_bounds(DType dtype) {
  return dtype != DType::kF64 || reference::kIsWiderThanFloat64;
}

Verdict judge(const Target& target, const Problem& problem) {
  const OpDecl& op = problem.op;
  const Problem exact = problem.widened();
  exact.run_reference(target.registry);
  const Bounds bounds = bounds_for(target, problem, exact);

  Verdict verdict = run_guarded(target, problem, OAR_OK);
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
  const DefaultFloatMode mode;
  const Problem problem = draw_problem(target.registry, op, dtype, spec);
  Verdict verdict =
      spec.out_of_range ? run_guarded(target, problem, OAR_OUT_OF_RANGE) : judge(target, problem);
  if (!verdict.failure.empty()) verdict.failure += concat(" (", problem.describe(), ")");
  return verdict;
}

}  // namespace oar::conformance
