// What the head promises besides its values: types, memory, independent tokens and errors.
#include <oarlock/oarlock.hpp>

#include "base/error.h"
#include "conformance/inputs/random.h"
#include "platform/thread_pool.h"
#include "runtime/dispatch.h"
#include "support.h"

namespace oar::test {
namespace {

using oarlock::ConstTensor;

class Head : public testing::TestWithParam<Device> {
 protected:
  void TearDown() override { set_pool_threads(0); }

  oarlock::Context context{{GetParam().name, GetParam().provider}};
};

INSTANTIATE_TEST_SUITE_P(On, Head, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(Head, MixedTypes) {
  const uint16_t one = 0x3F80;
  const ConstTensor input(OAR_BF16, &one, {1, 1});
  const std::vector<float> weight = {256, 256.5};  // equal in bfloat16
  const std::vector<int64_t> target = {0};
  float loss = 0;
  uint16_t grad_input = 0;
  std::vector<float> grad_weight(2);
  oarlock::linear_cross_entropy(
      context, input, {weight, {2, 1}}, target, {&loss, {}}, {},
      {.grad_input = {OAR_BF16, &grad_input, {1, 1}}, .grad_linear_weight = {grad_weight, {2, 1}}});
  EXPECT_NEAR(loss, 0.9740770, 1e-6);
  EXPECT_EQ(grad_input, 0x3E9F);  // 0.3112297, rounded
  EXPECT_NEAR(grad_weight[0], -0.6224593, 1e-6);
  EXPECT_NEAR(grad_weight[1], 0.6224593, 1e-6);
}

TEST_P(Head, AFloat32GradientKeepsWhatFloat16WouldFlush) {
  const std::array<uint16_t, 3> halves = {0x3C00, 0x4D00, 0};  // 1, 20 and 0
  const std::vector<int64_t> target = {0};
  float loss = 0;
  std::vector<float> grad_weight(2);
  oarlock::linear_cross_entropy(context, {OAR_F16, halves.data(), {1, 1}},
                                {OAR_F16, &halves[1], {2, 1}}, target, {&loss, {}}, {},
                                {.grad_linear_weight = {grad_weight, {2, 1}}});
  EXPECT_NEAR(loss, 2.061154e-9, 2e-14);
  EXPECT_NEAR(grad_weight[1], 2.061154e-9, 2e-14);
}

// The batches' sizes reach each of the product's schedules, and for few classes both of its roles.
void check_scores_in_batches(oarlock::Context& context, DType dtype, int64_t classes) {
  constexpr int64_t kTokens = 150;
  constexpr int64_t kWidth = 417;
  conformance::Random random(1);
  const auto drawn = [&](int64_t rows, double most) {
    std::vector<std::byte> bytes(rows * kWidth * size_of(dtype));
    for (size_t at = 0; at < bytes.size(); at += size_of(dtype)) {
      store_element(&bytes[at], dtype, random.uniform(-most, most));
    }
    return bytes;
  };
  const std::vector<std::byte> input = drawn(kTokens, 1);
  const std::vector<std::byte> weight = drawn(classes, 0.3);
  const oar_dtype type = dtype == DType::kBF16 ? OAR_BF16 : OAR_F32;
  std::vector<int64_t> target(kTokens);
  for (int64_t& label : target) label = random.chance(0.1) ? -100 : random.below(classes);
  target[5] = 0;

  struct Scores {
    std::array<float, kTokens> logprob, entropy, loss;
    std::array<int64_t, kTokens> argmax;
    bool operator==(const Scores&) const = default;
  };
  const auto in_batches = [&](const std::vector<int64_t>& ends, int64_t scratch_bytes,
                              int threads) {
    set_pool_threads(threads);
    Scores scores = {};
    int64_t first = 0;
    for (const int64_t end : ends) {
      const oarlock::Shape tokens = {end - first};
      const ConstTensor hidden(type, &input[first * kWidth * size_of(dtype)],
                               {end - first, kWidth});
      const ConstTensor matrix(type, weight.data(), {classes, kWidth});
      oarlock::token_scores(
          context, hidden, matrix, {&target[first], tokens}, {&scores.logprob[first], tokens},
          {.scratch_bytes = scratch_bytes},
          {.entropy = {&scores.entropy[first], tokens}, .argmax = {&scores.argmax[first], tokens}});
      oarlock::linear_cross_entropy(
          context, hidden, matrix, {&target[first], tokens}, {&scores.loss[first], tokens},
          {.reduction = oarlock::Reduction::kNone, .scratch_bytes = scratch_bytes});
      first = end;
    }
    return scores;
  };
  const Scores whole = in_batches({kTokens}, 0, 1);
  EXPECT_LT(whole.logprob[5], 0);
  EXPECT_TRUE(in_batches({5, 6, 8, 12, 20, 41, kTokens}, 0, 1) == whole) << "other batches";
  EXPECT_TRUE(in_batches({kTokens}, 0, 5) == whole) << "more threads";
  EXPECT_TRUE(in_batches({kTokens}, 1, 2) == whole) << "the smallest chunks";
}

TEST_P(Head, ATokensScoresDependOnNothingElse) {
  if (GetParam().name == "reference") GTEST_SKIP() << "it takes one token at a time";
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    for (const int64_t classes : {2, 10, 3100}) {
      SCOPED_TRACE(concat(name_of(dtype), " and ", classes, " classes"));
      check_scores_in_batches(context, dtype, classes);
    }
  }
}

// Of a call with every gradient. No memory stands behind its tensors, since nothing runs.
size_t workspace_of(const Device& device, const OpDecl& op, oar_dtype dtype, int64_t tokens,
                    int64_t scratch_bytes) {
  constexpr int64_t kWidth = 768;
  constexpr int64_t kClasses = 50257;
  OptionValues options = op.options.defaults();
  options.set(std::ranges::find(op.options.fields(), "scratch_bytes", &OptionDecl::name)->offset,
              scratch_bytes);
  std::array<Dims, kMaxOperands> shapes;
  std::array<oar_tensor, kMaxOperands> tensors = {};
  std::vector<const oar_tensor*> views(op.operand_count());
  for (int i = 0; i < op.operand_count(); ++i) {
    const OperandDecl& operand = op.operand(i);
    if (operand.name == "teacher_logprobs" || operand.name == "teacher_indices") continue;
    switch (operand.extent) {
      case Extent::kFull:
      case Extent::kRowVectors: shapes[i] = {tokens, kWidth}; break;
      case Extent::kProjection:
      case Extent::kClassVectors: shapes[i] = {kClasses, kWidth}; break;
      case Extent::kPerRow: shapes[i] = {tokens}; break;
      case Extent::kPerClass: shapes[i] = {kClasses}; break;
      case Extent::kRowStats: shapes[i] = {2, tokens}; break;
      default: break;
    }
    oar_dtype own = operand.type == TypeRule::kCompute ? OAR_F32 : dtype;
    if (operand.type == TypeRule::kInteger || operand.type == TypeRule::kInt64) own = OAR_I64;
    if (operand.type == TypeRule::kBool) own = OAR_BOOL;
    tensors[i] = oar_host_tensor(&tensors, own, shapes[i].size(), shapes[i].data());
    tensors[i].byte_offset = static_cast<uint64_t>(i) << 40;
    views[i] = &tensors[i];
  }
  Arguments arguments(op, views, &options);
  arguments.bind_outputs(std::span(views).subspan(op.input_count()));
  return Launch(builtin_registry(), arguments, device.name.c_str(), device.provider.c_str())
      .workspace_bytes();
}

TEST_P(Head, TheWorkspaceIsCappedWhateverTheTokens) {
  constexpr size_t kMiB = 1 << 20;
  constexpr size_t kWeightInF32 = size_t{768} * 50257 * sizeof(float);
  for (const OpDecl& op : all_ops()) {
    if (op.projection < 0) continue;
    SCOPED_TRACE(op.name);
    const auto bytes = [&](oar_dtype dtype, int64_t tokens, size_t cap) {
      return workspace_of(GetParam(), op, dtype, tokens, static_cast<int64_t>(cap));
    };
    for (const int64_t tokens : {1, 2048, 10'000'000}) {
      EXPECT_LE(bytes(OAR_F32, tokens, 0), 64 * kMiB) << tokens;
      EXPECT_LE(bytes(OAR_F32, tokens, 40 * kMiB), 40 * kMiB) << tokens;
      // The gradient's own memory holds the rest of its float32 sums.
      EXPECT_LE(bytes(OAR_BF16, tokens, 0), 64 * kMiB + kWeightInF32 / 5 * 3) << tokens;
    }
    EXPECT_EQ(bytes(OAR_F32, 10'000'000, 0), bytes(OAR_F32, 1'000'000, 0));
    EXPECT_EQ(bytes(OAR_F32, 10'000'000, 1), bytes(OAR_F32, 2048, 1));
  }
}

// Valid calls on two tokens of width 2 and three classes. Each check spoils a part.
class HeadBadInput : public Head {
 protected:
  void expect(oar_status status, const std::string& message) {
    try {
      if (message.starts_with("linear_kl_div")) {
        oarlock::linear_kl_div(context, input, weight, loss, teacher);
      } else if (message.starts_with("token_scores")) {
        oarlock::token_scores(context, input, weight, target, {results.data(), {2}}, {}, scores);
      } else {
        oarlock::linear_cross_entropy(context, input, weight, target, loss, options, outputs);
      }
      ADD_FAILURE() << "no error, but expected " << message;
    } catch (const oarlock::Error& error) {
      EXPECT_EQ(error.status(), status);
      EXPECT_EQ(error.what(), message);
    }
    EXPECT_EQ(values, kValues);
  }

  static constexpr std::array<float, 6> kValues = {0, 1, 2, 3, 4, 5};
  std::array<float, 6> values = kValues;
  std::array<int64_t, 2> labels = {2, 0};
  std::array<float, 8> results = {};

  ConstTensor input = {values.data(), {2, 2}};
  ConstTensor weight = {values, {3, 2}};
  ConstTensor target = labels;
  oarlock::Tensor loss = {&results[7], {}};
  oarlock::LinearCrossEntropyOptions options;
  oarlock::LinearCrossEntropyOutputs outputs;
  oarlock::TokenScoresOutputs scores;
  oarlock::LinearKlDivOptions teacher = {.teacher_logprobs = {values.data(), {2, 1}},
                                         .teacher_indices = {labels, {2, 1}}};
};

INSTANTIATE_TEST_SUITE_P(On, HeadBadInput, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

const std::string kLoss = "linear_cross_entropy: ";
const std::string kDivergence = "linear_kl_div: ";

TEST_P(HeadBadInput, Shape) {
  outputs.grad_linear_weight = {results.data(), {2, 2}};
  expect(OAR_INVALID_ARGUMENT, kLoss +
                                   "grad_linear_weight: expected shape [3, 2] for linear_weight of "
                                   "shape [3, 2], got [2, 2]");
  options.linear_bias = {values.data(), {2}};
  expect(OAR_INVALID_ARGUMENT,
         kLoss + "linear_bias: expected shape [3] for linear_weight of shape [3, 2], got [2]");
  target = {labels, {2, 1}};
  expect(OAR_INVALID_ARGUMENT,
         kLoss + "target: expected shape [2] for input of shape [2, 2], got [2, 1]");
  weight = {values, {2, 3}};
  expect(OAR_INVALID_ARGUMENT,
         kLoss + "linear_weight: expected shape [any, 2] for input of shape [2, 2], got [2, 3]");
  weight = {values.data(), {}};
  expect(OAR_INVALID_ARGUMENT,
         kLoss + "linear_weight: expected shape [any, 2] for input of shape [2, 2], got []");
  input = weight;
  expect(OAR_INVALID_ARGUMENT, kLoss + "input: expected at least one dimension, got shape []");
}

TEST_P(HeadBadInput, Dtype) {
  scores.argmax = {&results[2], {2}};
  expect(OAR_INVALID_DTYPE, "token_scores: argmax: expected int64, got float32");
  outputs.grad_input = {OAR_F16, results.data(), {2, 2}};
  expect(OAR_INVALID_DTYPE, kLoss + "grad_input: expected float32, got float16");
  target = {values.data(), {2}};
  expect(OAR_INVALID_DTYPE, kLoss + "target: expected int64, int32 or uint8, got float32");
  teacher.mask = labels;
  expect(OAR_INVALID_DTYPE, kDivergence + "mask: expected bool, got int64");
}

TEST_P(HeadBadInput, LabelOrIndexInTheLastToken) {
  for (const int64_t label : {int64_t{3}, int64_t{-4}, (int64_t{1} << 32) + 1}) {
    labels[1] = label;
    const std::string message =
        concat("target: expected a class in [0, 3) or ignore_index (-100), got ", label,
               " at position [1]");
    expect(OAR_OUT_OF_RANGE, kLoss + message);
    expect(OAR_OUT_OF_RANGE, "token_scores: " + message);
    expect(OAR_OUT_OF_RANGE,
           concat(kDivergence, "teacher_indices: expected a class in [0, 3), got ", label,
                  " at position [1, 0]"));
  }
}

TEST_P(HeadBadInput, Options) {
  options = {.reduction = oarlock::Reduction::kSum, .divisor = 4};
  expect(OAR_INVALID_ARGUMENT, kLoss + "divisor: expected reduction \"mean\" with it, got \"sum\"");
  options = {.scratch_bytes = -1};
  expect(OAR_INVALID_ARGUMENT, kLoss + "scratch_bytes: expected 0 or more, got -1");
  teacher.temperature = 0;
  expect(OAR_INVALID_ARGUMENT,
         kDivergence + "temperature: expected a positive number in float32's range, got 0");
}

TEST_P(HeadBadInput, Teacher) {
  const std::string forms = kDivergence +
                            "teacher: expected teacher_input with teacher_weight, or "
                            "teacher_logprobs with teacher_indices, got ";
  teacher.teacher_input = input;
  expect(OAR_INVALID_ARGUMENT,
         kDivergence + "teacher_weight: expected a tensor to go with teacher_input, got none");
  teacher.teacher_weight = {values.data(), {3, 1}};
  expect(OAR_INVALID_ARGUMENT,
         kDivergence +
             "teacher_weight: expected shape [3, 2] for teacher_input of shape [2, 2], got [3, 1]");
  teacher.teacher_weight = weight;
  expect(OAR_INVALID_ARGUMENT, forms + "both");
  teacher = {};
  expect(OAR_INVALID_ARGUMENT, forms + "neither");
}

TEST_P(HeadBadInput, Outputs) {
  outputs = {.grad_linear_bias = {results.data(), {3}}};
  expect(OAR_INVALID_ARGUMENT,
         kLoss + "grad_linear_bias: expected a linear_bias to differentiate, got none");
  outputs = {.grad_input = {values.data(), {2, 2}}};
  expect(OAR_INVALID_ARGUMENT,
         kLoss + "grad_input: expected memory of its own, got an overlap with input");
}

}  // namespace
}  // namespace oar::test
