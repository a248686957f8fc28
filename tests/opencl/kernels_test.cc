// The OpenCL kernels against the reference. CMakeLists.txt says which driver runs which suite.
#include <algorithm>

#include "../plugin/errors.h"
#include "api/builtin.h"
#include "conformance/conformance.h"
#include "conformance/inputs/draw.h"
#include "conformance/runner/trial.h"

namespace oar::test {
namespace {

using conformance::Case;
using conformance::Layout;

// Each program takes PoCL a second or more to compile, so only these are checked on every run.
bool is_main(std::string_view op) {
  for (const std::string_view name :
       {"relu", "tanh", "sigmoid", "silu", "gelu", "softmax", "log_softmax", "logsumexp",
        "cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits",
        "hinge_loss"}) {
    if (op.substr(0, op.find("_grad")) == name) return true;
  }
  return false;
}

// The head's ops need matrix products, which the plug-in lacks.
std::vector<std::string> ops(bool main) {
  std::vector<std::string> names;
  for (const OpDecl& op : all_ops()) {
    if (op.projection < 0 && is_main(op.name) == main) names.push_back(op.name);
  }
  return names;
}

class Conformance : public testing::TestWithParam<std::string> {};

const auto kByName = [](const auto& op) { return op.param; };
INSTANTIATE_TEST_SUITE_P(Main, Conformance, testing::ValuesIn(ops(true)), kByName);
INSTANTIATE_TEST_SUITE_P(Others, Conformance, testing::ValuesIn(ops(false)), kByName);

TEST_P(Conformance, HoldsWithNothingDeclined) {
  for (const auto& report : conformance::check(builtin_registry(), {"opencl", "", GetParam()})) {
    if (!report.supported && !is_main(report.op)) GTEST_SKIP() << "no kernel";
    EXPECT_GT(report.cases, 200);
    EXPECT_EQ(report.declined, 0);
    EXPECT_TRUE(report.failures.empty()) << name_of(report.dtype) << ": " << report.failures.size()
                                         << " cases failed, first " << report.failures.front();
  }
}

conformance::Verdict trial(std::string_view op, DType dtype, const Case& spec) {
  return run_trial({builtin_registry(), "opencl", nullptr}, find_op(op), dtype, spec);
}

// A few calls that between them reach each kernel's source file, both directions of a row, teams
// of several sizes, idle teams, in-place outputs and faults. They are small enough to simulate.
void run_selection(std::string_view op, int draws = 2) {
  const bool has_axis = find_op(op).has_axis();
  const std::vector<std::pair<Dims, int>> shapes =
      has_axis ? std::vector<std::pair<Dims, int>>{{{3, 301}, 1}, {{70, 5}, 0}, {{9, 3}, 1}}
               : std::vector<std::pair<Dims, int>>{{{1101}, 0}, {{5, 19}, 0}};
  uint64_t seed = 0;
  for (const auto& [shape, axis] : shapes) {
    for (int i = 0; i < draws; ++i, ++seed) {
      const Case spec = {.shape = shape,
                         .axis = axis,
                         .layout = i % 2 == 0 ? std::optional(Layout::kDense) : std::nullopt,
                         .plain = i == 0,
                         .in_place = i % 2 == 0,
                         .seed = seed};
      EXPECT_EQ(trial(op, seed % 3 == 2 ? DType::kF16 : DType::kF32, spec).failure, "") << op;
    }
  }
}

TEST(Templates, Pointwise) {
  for (const char* op : {"gelu", "gelu_grad"}) run_selection(op);
  run_selection("binary_cross_entropy_with_logits", 6);
  run_selection("binary_cross_entropy_grad");
}

TEST(Templates, Softmax) { run_selection("softmax"); }

TEST(Templates, OtherRowOps) {
  for (const char* op : {"softmax_grad", "log_softmax", "log_softmax_grad", "logsumexp",
                         "logsumexp_grad", "multi_margin_loss", "prelu_grad"}) {
    run_selection(op, 1);
  }
}

TEST(Templates, CrossEntropy) {
  for (const char* op :
       {"cross_entropy", "cross_entropy_grad", "cross_entropy_grad_from_softmax"}) {
    run_selection(op, 5);
  }
}

TEST(Templates, Faults) {
  for (const char* op : {"cross_entropy", "binary_cross_entropy"}) {
    const Case spec = {.shape = {9, 40}, .axis = 1, .out_of_range = true};
    EXPECT_EQ(trial(op, DType::kF32, spec).failure, "");
  }
}

TEST(Templates, Packing) {
  const Case spec = {.shape = {2, 3, 2, 3, 2, 3}, .layout = Layout::kSliced};
  EXPECT_EQ(trial("gelu", DType::kBF16, spec).failure, "");
}

TEST(Templates, Float64) {
  EXPECT_EQ(trial("cross_entropy", DType::kF64, {.shape = {3, 100}, .axis = 1}).failure, "");
}

TEST(ModestGpu, RunsAllButFloat64) {
  const OpDecl& op = find_op("softmax");  // whose mask may be float64
  for (const Case& spec : conformance::cases_for(op, DType::kF16)) {
    const conformance::Problem problem = draw_problem(builtin_registry(), op, DType::kF16, spec);
    const bool has_f64 = std::ranges::any_of(problem.operands, [](const auto& operand) {
      return operand && operand->dtype() == DType::kF64;
    });
    const conformance::Verdict verdict = trial(op.name, DType::kF16, spec);
    ASSERT_EQ(verdict.declined, has_f64) << verdict.failure;
    ASSERT_EQ(verdict.failure.find("has no float64") != std::string::npos, has_f64);
    ASSERT_TRUE(has_f64 || verdict.failure.empty()) << verdict.failure;
  }
}

TEST(NoPlatform, MakesTheDeviceUnavailable) {
  EXPECT_TRUE(
      fails_with("no OpenCL platform is installed", [] { oarlock::find_device("opencl"); }));
  EXPECT_NO_THROW(oarlock::find_device("cpu"));
}

}  // namespace
}  // namespace oar::test
