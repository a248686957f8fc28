// The cuDNN provider has bounds of its own, which plain float32 meets and a wrong call does not.
#include <gtest/gtest.h>
#include <oarlock/device.h>

#include "api/builtin.h"
#include "conformance/bounds/bounds.h"
#include "conformance/conformance.h"
#include "conformance/inputs/draw.h"
#include "conformance/runner/staging.h"

namespace oar::conformance {
namespace {

class Cudnn : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { ASSERT_EQ(oar_load_plugin(OAR_EMULATED_PLUGIN), OAR_OK); }
};

INSTANTIATE_TEST_SUITE_P(Op, Cudnn,
                         testing::Values("softmax", "softmax_grad", "log_softmax",
                                         "log_softmax_grad"));

TEST_P(Cudnn, PassesTheCheck) {
  int64_t cases = 0;
  for (const OpReport& report : check(builtin_registry(), {"cuda-emulated", "cudnn", GetParam()})) {
    cases += report.cases;
    EXPECT_TRUE(report.failures.empty())
        << report.failures.size() << " cases failed, first " << report.failures.front();
  }
  EXPECT_GT(cases, 50);
}

// The largest error over its bound, after the results have been multiplied by `factor`.
double worst_ratio(const char* name, const Case& spec, bool of_vendor, double factor = 1) {
  Problem problem = draw_problem(builtin_registry(), find_op(name), DType::kF32, spec);
  const int output = problem.op.input_count();
  // cuDNN gives only the first output, and so no gradient for a mask.
  std::fill(problem.operands.begin() + output, problem.operands.end(), nullptr);
  problem.operands[output] = std::make_shared<Buffer>(DType::kF32, spec.shape);
  const Problem exact = problem.widened();
  exact.run_reference(builtin_registry());
  const Bounds bounds =
      of_vendor ? Bounds::of_vendor(exact, DType::kF32) : Bounds(exact, DType::kF32);
  run_staged({builtin_registry(), "cuda-emulated", "cudnn"}, problem.bind());
  const Buffer& result = *problem.operands[output];
  double worst = 0;
  for (int64_t i = 0; i < result.size(); ++i) {
    worst = std::max(worst, bounds.error_ratio(output, i, factor * result.get(i), DType::kF32));
  }
  return worst;
}

TEST_P(Cudnn, ItsBoundsCatchASmallError) {
  const Case spec = {.shape = {9, 33}, .axis = 1, .plain = true};
  EXPECT_LE(worst_ratio(GetParam(), spec, true), 1);
  EXPECT_GT(worst_ratio(GetParam(), spec, true, 1 + 2e-5), 1);
}

TEST_F(Cudnn, TheStandInIsLessExactThanOurKernelsMustBe) {
  const Case spec = {.shape = {9, 33}, .axis = 1, .values = Values::kWide, .plain = true};
  EXPECT_GT(worst_ratio("log_softmax", spec, false), 1);
}

}  // namespace
}  // namespace oar::conformance
