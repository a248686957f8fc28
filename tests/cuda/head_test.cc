// The CUDA head on the emulator: its costs, and the sizes that the conformance run does not reach.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <oarlock/device.h>

#include <cmath>
#include <map>

#include "api/builtin.h"
#include "base/error.h"
#include "conformance/bounds/bounds.h"
#include "conformance/inputs/draw.h"
#include "conformance/runner/trial.h"
#include "emulator/product_counts.h"
#include "runtime/dispatch.h"

namespace oar::conformance {
namespace {

constexpr const char* kDevice = "cuda-emulated";

class CudaHead : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(oar_load_plugin(OAR_EMULATED_PLUGIN), OAR_OK); }

  static Target target(const char* provider = nullptr) {
    return {builtin_registry(), kDevice, provider};
  }

  static std::shared_ptr<Buffer>& operand(Problem& problem, std::string_view name) {
    return problem.operands[problem.op.find_operand(name)];
  }

  template <class Value>
  static void set(Problem& problem, std::string_view option, Value value) {
    const auto& fields = problem.op.options.fields();
    problem.options.set(std::ranges::find(fields, option, &OptionDecl::name)->offset, value);
  }

  // With default options, and the gradients of the input and of the weight.
  static Problem training(const char* op, DType dtype, int64_t tokens, int64_t classes,
                          int64_t width, int64_t scratch_bytes = 0) {
    const Case spec = {.shape = {tokens, classes}, .axis = -1, .width = width, .plain = true};
    Problem problem = draw_problem(builtin_registry(), find_op(op), dtype, spec);
    operand(problem, "grad_input") = std::make_shared<Buffer>(dtype, Dims{tokens, width});
    operand(problem, "grad_linear_weight") = std::make_shared<Buffer>(dtype, Dims{classes, width});
    set(problem, "scratch_bytes", scratch_bytes);
    return problem;
  }

  // Judges the results too.
  static ProductCounts products_of(const Problem& problem) {
    void* plugin = dlopen(OAR_EMULATED_PLUGIN, RTLD_LAZY | RTLD_NOLOAD);
    auto& counts = *static_cast<ProductCounts*>(dlsym(plugin, "oar_emulated_products"));
    counts = {};
    EXPECT_EQ(judge(target(), problem).failure, "") << problem.describe();
    return counts;
  }
};

TEST_F(CudaHead, MoreSegmentsThanLanes) {
  uint64_t seed = 0;
  for (const char* op : {"linear_cross_entropy", "token_scores", "linear_kl_div",
                         "token_statistics", "token_statistics_grad", "linear_kl_div_grad"}) {
    for (const DType dtype : kFloatTypes) {
      const Case spec = {
          .shape = {2, 17001}, .axis = -1, .width = 2, .values = Values::kWide, .seed = ++seed};
      EXPECT_EQ(run_trial(target(), find_op(op), dtype, spec).failure, "") << op;
    }
  }
}

TEST_F(CudaHead, ALossAndItsGradientsAreThreeProducts) {
  for (const DType dtype : kFloatTypes) {
    const ProductCounts counts = products_of(training("linear_cross_entropy", dtype, 40, 30, 8, 1));
    EXPECT_EQ(counts.terms, 3 * 40 * 30 * 8);
    EXPECT_EQ(counts.narrow_terms, size_of(dtype) == 2 ? counts.terms : 0);
    EXPECT_EQ(counts.calls, 3 * 3) << "chunks of 16 tokens";
  }
}

TEST_F(CudaHead, InBfloat16TheWeightsGradientIsOneProductWhereThereIsRoom) {
  for (const char* op : {"linear_cross_entropy", "token_scores_grad"}) {
    const ProductCounts counts = products_of(training(op, DType::kBF16, 60, 256, 64, 64 << 10));
    EXPECT_EQ(counts.calls, 2 + 2) << "two chunks of logits";
    EXPECT_EQ(counts.accumulations, 0);
  }
}

// Two chunks of tokens, and eight blocks of 512 classes.
TEST_F(CudaHead, TheLogitsGradientMayWaitInTheWeights) {
  struct Shape {
    int64_t classes;
    int64_t width;
    Layout layout;
    int blocks_in_output;
  };
  constexpr int64_t kTokens = 24;
  constexpr int64_t kScratchBytes = 330 << 10;
  for (const auto& [classes, width, layout, blocks] :
       {Shape{4096, 16, Layout::kDense, 4}, Shape{4088, 24, Layout::kMisaligned, 6},
        Shape{4096, 16, Layout::kTransposed, 2}, Shape{4088, 32, Layout::kTransposed, 6},
        Shape{4088, 16, Layout::kTransposed, 0}, Shape{4096, 16, Layout::kSliced, 0}}) {
    for (const DType dtype : {DType::kBF16, DType::kF16}) {
      if (dtype == DType::kF16 && blocks == 0) continue;
      Problem problem =
          training("linear_cross_entropy", dtype, kTokens, classes, width, kScratchBytes);
      operand(problem, "grad_linear_weight") =
          std::make_shared<Buffer>(dtype, Dims{classes, width}, layout);
      const ProductCounts counts = products_of(problem);
      EXPECT_EQ(counts.terms, 3 * kTokens * classes * width);
      if (dtype == DType::kBF16 && classes == 4096) {
        EXPECT_EQ(counts.calls, 2 + 2 * (blocks + 1)) << name_of(layout);
      }
    }
  }
}

TEST_F(CudaHead, SoItMayForEveryOpAndMixOfTypes) {
  const auto expect_right = [](const char* op, DType input, DType output, int64_t scratch_bytes) {
    Problem problem = training(op, input, 24, 2049, 24, scratch_bytes);
    const auto weight = std::make_shared<Buffer>(DType::kBF16, Dims{2049, 24});
    weight->assign(operand(problem, "linear_weight")->values());
    operand(problem, "linear_weight") = weight;
    operand(problem, "grad_linear_weight") = std::make_shared<Buffer>(output, Dims{2049, 24});
    EXPECT_GT(products_of(problem).calls, 2 * 3 + 2) << op;
  };
  expect_right("token_scores_grad", DType::kBF16, DType::kBF16, 190 << 10);
  expect_right("token_statistics_grad", DType::kBF16, DType::kBF16, 190 << 10);
  expect_right("linear_kl_div", DType::kBF16, DType::kBF16, 340 << 10);
  expect_right("linear_cross_entropy", DType::kBF16, DType::kF32, 210 << 10);
  expect_right("linear_cross_entropy", DType::kF32, DType::kBF16, 220 << 10);
}

TEST_F(CudaHead, EachFloat16ChunkHasItsOwnScale) {
  Problem problem = training("linear_cross_entropy_grad", DType::kF16, 48, 40, 4, 1);
  set(problem, "reduction", int64_t{OAR_REDUCTION_NONE});
  const auto upstream = operand(problem, "upstream") =
      std::make_shared<Buffer>(DType::kF32, Dims{48});
  for (int token = 0; token < 48; ++token)
    upstream->set(token, std::ldexp(1, 40 * (token / 16 - 1)));
  const auto got = operand(problem, "grad_input") =
      std::make_shared<Buffer>(DType::kF32, Dims{48, 4});
  operand(problem, "grad_linear_weight") = std::make_shared<Buffer>(DType::kF32, Dims{40, 4});
  const Problem exact = problem.widened();
  exact.run_reference(builtin_registry());
  products_of(problem);
  for (int i = 0; i < 48 * 4; ++i) {
    EXPECT_NEAR(got->get(i), exact.operands[problem.op.find_operand("grad_input")]->get(i),
                upstream->get(i / 4) * 0x1p-9);
  }
}

TEST_F(CudaHead, OnlyItsTensorCoreCallsGetTheirAllowance) {
  Problem problem = training("linear_cross_entropy", DType::kBF16, 2, 3, 4);
  EXPECT_EQ(narrowed_gradient("cuda:1", problem), DType::kBF16);
  EXPECT_FALSE(narrowed_gradient("cpu", problem));
  operand(problem, "linear_weight") = std::make_shared<Buffer>(DType::kF16, Dims{3, 4});
  EXPECT_FALSE(narrowed_gradient("cuda", problem));
}

TEST_F(CudaHead, ABadLabelSpoilsOnlyItsOwnToken) {
  Problem problem = training("linear_cross_entropy", DType::kF16, 3, 5, 2);
  set(problem, "reduction", int64_t{OAR_REDUCTION_NONE});
  const auto loss = operand(problem, "loss") = std::make_shared<Buffer>(DType::kF16, Dims{3});
  for (const int token : {0, 1, 2}) operand(problem, "target")->set(token, token == 1 ? 5 : 0);
  EXPECT_THROW(run_staged(target(), problem.bind()), Error);
  for (const int token : {0, 1, 2}) {
    EXPECT_FALSE(loss->holds_filler(token));
    EXPECT_EQ(std::isnan(loss->get(token)), token == 1);
    EXPECT_EQ(std::isnan(operand(problem, "grad_input")->get(2 * token)), token == 1);
  }
}

// No memory stands behind these tensors, since nothing runs.
size_t workspace_of(const char* op, const char* provider, std::vector<std::optional<Dims>> shapes,
                    oar_dtype dtype) {
  oar_device device = {};
  EXPECT_EQ(oar_find_device(kDevice, &device), OAR_OK);
  const OpDecl& declared = find_op(op);
  std::vector<oar_tensor> tensors(shapes.size());
  std::vector<const oar_tensor*> views(declared.operand_count());
  for (int i = 0; i < std::ssize(shapes); ++i) {
    const auto& shape = shapes[i];
    if (!shape) continue;
    const bool labels = declared.operand(i).type == TypeRule::kInteger;
    tensors[i] =
        oar_host_tensor(&tensors[i], labels ? OAR_I64 : dtype, shape->size(), shape->data());
    tensors[i].device = device;
    views[i] = &tensors[i];
  }
  Arguments arguments(declared, views, nullptr);
  arguments.bind_outputs(std::span(views).subspan(declared.input_count()));
  return Launch(builtin_registry(), arguments, kDevice, provider).workspace_bytes();
}

// With a dense teacher, and every gradient but the bias's.
size_t head_workspace(const OpDecl& op, int64_t tokens, int64_t width, int64_t classes,
                      oar_dtype dtype) {
  const Dims input = {tokens, width};
  const Dims weight = {classes, width};
  const bool reduces = op.name.starts_with("linear");
  const std::map<std::string_view, Dims> wanted = {{"upstream", reduces ? Dims{} : Dims{tokens}},
                                                   {"input", input},
                                                   {"linear_weight", weight},
                                                   {"target", {tokens}},
                                                   {"teacher_input", input},
                                                   {"teacher_weight", weight},
                                                   {"mean_logit_upstream", {tokens}},
                                                   {"loss", {}},
                                                   {"logprob", {tokens}},
                                                   {"mean_logit", {tokens}},
                                                   {"grad_input", input},
                                                   {"grad_linear_weight", weight}};
  std::vector<std::optional<Dims>> shapes(op.operand_count());
  for (int i = 0; i < op.operand_count(); ++i) {
    const auto found = wanted.find(op.operand(i).name);
    if (found != wanted.end()) shapes[i] = found->second;
  }
  return workspace_of(op.name.c_str(), nullptr, shapes, dtype);
}

constexpr size_t kDefaultScratch = size_t{1} << 30;

TEST_F(CudaHead, TheWorkspaceIsBelowThePlainLogitsAndWithinItsCap) {
  for (const OpDecl& op : all_ops()) {
    if (op.projection < 0) continue;
    for (const auto& [width, classes] : {std::pair<int64_t, int64_t>{4096, 131072},
                                         {8192, 128256},
                                         {2304, 256000},
                                         {896, 151936},
                                         {4096, 32000},
                                         {768, 50257}}) {
      for (const oar_dtype dtype : {OAR_BF16, OAR_F16, OAR_F32}) {
        const bool has_sums = dtype.bits == 16 && op.find_operand("grad_linear_weight") >= 0;
        const size_t cap = kDefaultScratch + (has_sums ? classes * width * sizeof(float) : 0);
        for (const int64_t tokens : {1, 300, 1500, 2048, 4096, 8192, 9000, 16384, 10'000'000}) {
          SCOPED_TRACE(concat(op.name, ' ', Dims{tokens, width, classes}, ' ', int{dtype.bits}));
          const size_t bytes = head_workspace(op, tokens, width, classes, dtype);
          EXPECT_LE(bytes, cap);
          // A teacher has plain logits too. At the benchmark's size we stay below the student's.
          const int models = op.name.starts_with("linear_kl") && classes != 131072 ? 2 : 1;
          if (tokens >= 1500) {
            EXPECT_LT(bytes, models * tokens * classes * dtype.bits / 8);
          }
        }
      }
    }
  }
}

TEST_F(CudaHead, TheBenchmarksWorkspaceHasRoomForLargeChunks) {
  const OpDecl& op = find_op("linear_cross_entropy");
  EXPECT_GT(head_workspace(op, 8192, 4096, 131072, OAR_F32), kDefaultScratch / 2);
  // 9 of the 16 blocks of the logits' gradient, the logits of 1,024 tokens, the inputs, cuBLAS's
  // workspace and the segments' records.
  EXPECT_EQ(head_workspace(op, 8192, 4096, 131072, OAR_BF16) >> 20, 1152 + 512 + 64 + 32 + 8);
}

TEST_F(CudaHead, CudnnRefusesWhat32BitsCannotCount) {
  const auto softmax = [](const Dims& shape) {
    return workspace_of("softmax", "cudnn", {shape, {}, shape}, OAR_F16);
  };
  EXPECT_EQ(softmax({65535, 32768}), 0);
  try {
    softmax({65536, 32768});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), OAR_UNSUPPORTED);
    EXPECT_TRUE(
        std::string_view(error.what()).ends_with("fewer than 2^31 elements, got 2147483648"));
  }
}

TEST_F(CudaHead, CudnnTakesAnyAxis) {
  for (const Dims& shape : {Dims{2, 3, 4, 5}, Dims{1, 3, 1, 5}, Dims{4, 1, 3, 1}}) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      const Case spec = {.shape = shape, .axis = axis, .plain = true};
      const Problem problem =
          draw_problem(builtin_registry(), find_op("softmax"), DType::kF32, spec);
      EXPECT_EQ(judge(target("cudnn"), problem).failure, "");
    }
  }
}

}  // namespace
}  // namespace oar::conformance
