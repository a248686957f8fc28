// The head on a bfloat16 kernel.
#include <oarlock/oarlock.hpp>

#include "conformance/runner/trial.h"
#include "cpus.h"
#include "platform/thread_pool.h"
#include "runtime/dispatch.h"

namespace oar::test {
namespace {

class BFloat16Head : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override { ASSERT_NE(matmul_of(GetParam()).bfloat16_kernel(), ""); }
  void TearDown() override { set_pool_threads(0); }

  const conformance::Target target = {builtin_registry(), "cpu", GetParam().provider.c_str()};
};

INSTANTIATE_TEST_SUITE_P(On, BFloat16Head, testing::ValuesIn(cpus()),
                         testing::PrintToStringParamName());

void set_option(Problem& problem, std::string_view name, int64_t value) {
  problem.options.set(
      std::ranges::find(problem.op.options.fields(), name, &OptionDecl::name)->offset, value);
}

TEST_P(BFloat16Head, Conforms) {
  const int step = one_in() * (GetParam().provider == cpus().front().provider ? 1 : 4);
  for (const OpDecl& op : all_ops()) {
    if (op.projection < 0) continue;
    int64_t index = 0;
    for (Case spec : conformance::cases_for(op, DType::kBF16)) {
      if (!conformance::is_sampled(index++, DType::kBF16, step)) continue;
      // Most cases have too few classes for the backward products to be rounded.
      int64_t& classes = spec.shape[spec.shape.size() - 1];
      if (index % 3 == 0 && classes > 0 && spec.width < 100) classes += 256;
      ASSERT_EQ(conformance::run_trial(target, op, DType::kBF16, spec).failure, "") << op.name;
    }
  }
}

// The first budget makes several chunks. Under the second, the head makes the logits twice instead.
// An odd count of tokens leaves half of a pair, where the chunk before had a token.
TEST_P(BFloat16Head, ConformsAcrossChunksAndSlabs) {
  for (const int64_t scratch_bytes : {1, 2'000'000}) {
    Problem problem = draw(find_op("linear_cross_entropy"), DType::kBF16,
                           {.shape = {37, 16001}, .axis = -1, .width = 3, .plain = true});
    set_option(problem, "scratch_bytes", scratch_bytes);
    for (const char* input : {"input", "linear_weight"}) {
      const Dims shape = problem.operands[problem.op.find_operand(input)]->tensor().shape;
      problem.operands[problem.op.find_operand(std::string("grad_") + input)] =
          std::make_shared<Buffer>(DType::kF32, shape);
    }
    EXPECT_EQ(conformance::judge(target, problem).failure, "") << scratch_bytes;
  }
}

TEST_P(BFloat16Head, SubnormalFactorsStayWithinTheBounds) {
  const OpDecl& op = find_op("token_scores");
  const Problem problem =
      draw(op, DType::kBF16, {.shape = {1, 2}, .axis = -1, .width = 1, .plain = true});
  problem.operands[op.find_operand("input")]->set(0, 0x1p116);
  problem.operands[op.find_operand("linear_weight")]->assign(std::array{0x1p-128, 0.0});
  problem.operands[op.find_operand("target")]->set(0, 0);
  EXPECT_EQ(conformance::judge(target, problem).failure, "");
}

TEST_P(BFloat16Head, AllowingItGivesTheResultsOfRoundedInputsOnAnyThreads) {
  uint64_t seed = 0;
  for (const OpDecl& op : all_ops()) {
    if (op.projection < 0) continue;
    for (const Layout layout : {Layout::kDense, Layout::kTransposed}) {
      Problem allowed =
          draw(op, DType::kF32,
               {.shape = {21, 300}, .axis = -1, .width = 37, .layout = layout, .seed = ++seed});
      Problem rounded = twin_of(allowed);
      for (const char* name : {"input", "linear_weight", "teacher_input", "teacher_weight"}) {
        const int i = op.find_operand(name);
        if (i < 0 || allowed.operands[i] == nullptr) continue;
        const std::shared_ptr<Buffer> given = allowed.operands[i];
        if (given->dtype() == DType::kF16) continue;  // it may not hold a rounded value
        std::vector<double> values = given->values();
        for (double& value : values)
          value = rounded_to(DType::kBF16, rounded_to(DType::kF32, value));
        rounded.operands[i] = std::make_shared<Buffer>(given->dtype(), given->tensor().shape);
        rounded.operands[i]->assign(values);
      }
      set_option(allowed, "allow_bfloat16", 1);
      set_option(rounded, "allow_bfloat16", 1);
      set_pool_threads(1);
      run(GetParam(), allowed);
      set_pool_threads(3);
      run(GetParam(), rounded);
      EXPECT_TRUE(same_results(allowed, rounded));
    }
  }
}

TEST_P(BFloat16Head, ATokensLossDependsOnNothingElse) {
  constexpr int64_t kTokens = 70;
  constexpr int64_t kWidth = 99;
  const OpDecl& op = find_op("token_scores");
  const Problem problem =
      draw(op, DType::kBF16, {.shape = {kTokens, 200}, .axis = -1, .width = kWidth, .plain = true});
  const auto data_of = [&](const char* name) {
    return problem.operands[op.find_operand(name)]->tensor().data;
  };
  oarlock::Context context({"cpu", GetParam().provider});
  const std::vector<int64_t> labels(kTokens, 7);
  const auto in_batches = [&](const std::vector<int64_t>& ends) {
    std::vector<float> logprob(kTokens);
    int64_t first = 0;
    for (const int64_t end : ends) {
      const oarlock::Shape tokens = {end - first};
      oarlock::token_scores(
          context, {OAR_BF16, data_of("input") + 2 * first * kWidth, {end - first, kWidth}},
          {OAR_BF16, data_of("linear_weight"), {200, kWidth}}, {&labels[first], tokens},
          {&logprob[first], tokens});
      first = end;
    }
    return logprob;
  };
  EXPECT_EQ(in_batches({kTokens}), in_batches({1, 3, 8, 41, kTokens}));
}

// No memory stands behind the tensors, since nothing runs.
double workspace_mib(const Device& cpu, int64_t tokens, bool trains) {
  const OpDecl& op = find_op("linear_cross_entropy");
  const std::array<int64_t, 2> input = {tokens, 768};
  const std::array<int64_t, 2> weight = {50257, 768};
  std::array<oar_tensor, kMaxOperands> tensors = {};
  std::vector<const oar_tensor*> views(op.operand_count());
  const auto give = [&](const char* name, oar_dtype dtype, int rank, const int64_t* shape) {
    const int i = op.find_operand(name);
    tensors[i] = oar_host_tensor(&tensors, dtype, rank, shape);
    tensors[i].byte_offset = static_cast<uint64_t>(i) << 40;
    views[i] = &tensors[i];
  };
  give("input", OAR_BF16, 2, input.data());
  give("linear_weight", OAR_BF16, 2, weight.data());
  give("target", OAR_I64, 1, input.data());
  give("loss", OAR_F32, 0, nullptr);
  if (trains) give("grad_input", OAR_BF16, 2, input.data());
  if (trains) give("grad_linear_weight", OAR_BF16, 2, weight.data());
  Arguments arguments(op, views, nullptr);
  arguments.bind_outputs(std::span(views).subspan(op.input_count()));
  const Launch launch(builtin_registry(), arguments, "cpu", cpu.provider.c_str());
  return static_cast<double>(launch.workspace_bytes()) / (1 << 20);
}

TEST_P(BFloat16Head, TheWorkspaceIsCapped) {
  for (const int64_t tokens : {1, 300, 2048, 2049, 10'000'000}) {
    EXPECT_LE(workspace_mib(GetParam(), tokens, true), 150) << tokens;
    EXPECT_LE(workspace_mib(GetParam(), tokens, false), 16) << tokens;
  }
  // One chunk then holds all tokens, so the weight's gradient needs no float32 sums.
  EXPECT_LE(workspace_mib(GetParam(), 2048, true), 64);
}

}  // namespace
}  // namespace oar::test
