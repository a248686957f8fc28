// The C and C++ sides of a prepared head. tests/python/core/test_prepared_head.py attacks its
// bound.
#include <gtest/gtest.h>

#include <numeric>
#include <oarlock/oarlock.hpp>
#include <oarlock/prepared_head.hpp>
#include <random>

namespace {

constexpr int64_t kClasses = 3001;
constexpr int64_t kTokens = 7;
constexpr int64_t kK = 4;

std::vector<float> normal(int64_t count, unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> distribution;
  std::vector<float> values(count);
  for (float& value : values) value = distribution(generator);
  return values;
}

// One width for each size of code.
class PreparedHead : public testing::TestWithParam<int64_t> {};
INSTANTIATE_TEST_SUITE_P(OfWidth, PreparedHead, testing::Values(37, 2049));

TEST_P(PreparedHead, GivesWhatTheOpsGiveOnItsLogits) {
  const int64_t width = GetParam();
  const int64_t classes = width < 100 ? kClasses : 1001;
  const std::vector<float> weight = normal(classes * width, 1);
  const std::vector<float> bias = normal(classes, 2);
  const std::vector<float> hidden = normal(kTokens * width, 3);
  const oarlock::ConstTensor input(hidden, {kTokens, width});
  const oarlock::PreparedHead head({weight, {classes, width}},
                                   {.linear_bias = bias, .calibration = input, .logit_scale = 0.5});

  // Column-major, to show that outputs may have any strides.
  std::vector<float> logits(kTokens * classes);
  const oarlock::Tensor all(logits.data(), {kTokens, classes}, {1, kTokens});
  head.logits(input, all);
  const double product = std::inner_product(&hidden[width], &hidden[2 * width], weight.data(), 0.0);
  EXPECT_NEAR(logits[1], 0.5 * (product + bias[0]), 1e-4);

  oarlock::Context context;
  std::array<std::vector<float>, 2> values;
  std::array<std::vector<int64_t>, 2> indices;
  values.fill(std::vector<float>(kTokens * kK));
  indices.fill(std::vector<int64_t>(kTokens * kK));
  head.top_k(input, {values[0], {kTokens, kK}}, {indices[0], {kTokens, kK}}, {.k = kK});
  oarlock::top_k(context, all, {values[1], {kTokens, kK}}, {indices[1], {kTokens, kK}}, {.k = kK});
  EXPECT_EQ(values[0], values[1]);
  EXPECT_EQ(indices[0], indices[1]);

  indices.fill(std::vector<int64_t>(kTokens));
  head.sample(input, indices[0], {.temperature = 3, .seed = 9});
  oarlock::sample(context, all, indices[1], {.temperature = 3, .seed = 9});
  EXPECT_EQ(indices[0], indices[1]);
  EXPECT_EQ(head.stats().screened_tokens, 2 * kTokens);
}

std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const oarlock::Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(PreparedHeadErrors, NameTheCallAndTheArgument) {
  std::vector<float> weight(12, 1);
  std::vector<float> hidden(4, 1);
  std::vector<float> values(2, 7);
  std::vector<int64_t> indices(2, 7);
  const oarlock::PreparedHead head({weight, {3, 4}});
  EXPECT_EQ(error_of([&] { head.top_k(hidden, values, indices); }),
            "prepared_head_top_k: values: expected shape [1], got [2]");
  EXPECT_EQ(error_of([&] { head.top_k(hidden, indices, indices, {.k = 2}); }),
            "prepared_head_top_k: values: expected float32, got int64");
  EXPECT_EQ(error_of([&] { head.top_k(hidden, values, indices, {.k = 2, .axis = 0}); }),
            "prepared_head_top_k: axis: expected -1, got 0");
  EXPECT_EQ(error_of([&] { head.sample(hidden, {}); }),
            "prepared_head_sample: indices: expected a tensor, got none");
  EXPECT_EQ(error_of([&] {
              head.logits(hidden, {weight.data(), {3}});
            }),
            "prepared_head_logits: logits: expected memory of its own, got a view that overlaps "
            "itself or an input");
  EXPECT_EQ(values[0], 7);
  EXPECT_EQ(indices[0], 7);

  EXPECT_EQ(oar_prepared_head_sample(nullptr, nullptr, nullptr, nullptr, nullptr),
            OAR_INVALID_ARGUMENT);
  EXPECT_STREQ(oar_last_error(),
               "prepared_head_sample: head: expected an address, got a null pointer");
  oar_prepared_head_destroy(nullptr);
}

}  // namespace
