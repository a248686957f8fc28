// Known answers for cross-entropy.
#include "base/error.h"
#include "semantics.h"

namespace oar::test {
namespace {

const List kRamp = {0, 1, 2};  // its softmax is [0.090031, 0.244728, 0.665241]

List joined(List first, const List& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class CrossEntropySemantics : public Semantics {
 protected:
  // Checks the loss, and the gradient by each route: in the forward pass, from stats, and from the
  // logits alone.
  static void expect(Inputs inputs, const Options& options, double loss, const List& gradient,
                     decltype(run)* route = run) {
    Results forward = route("cross_entropy", inputs, options);
    EXPECT_TRUE(near(forward["loss"], {loss}));
    EXPECT_TRUE(near(forward["grad_logits"], gradient)) << "in one pass";
    inputs.emplace("upstream", scalar(1));
    EXPECT_TRUE(near(route("cross_entropy_grad", inputs, options)["grad_logits"], gradient))
        << "from the logits";
    inputs.emplace("stats", Array(Dims{2, inputs.at("logits").shape[0]}, forward["stats"]));
    EXPECT_TRUE(near(route("cross_entropy_grad", inputs, options)["grad_logits"], gradient))
        << "from stats";
  }
};

INSTANTIATE_TEST_SUITE_P(On, CrossEntropySemantics, testing::ValuesIn(all_variants()),
                         testing::PrintToStringParamName());

const List kRampGradient = {0.09003057, 0.2447285, -0.3347590};  // for label 2

TEST_P(CrossEntropySemantics, ZeroTimesMinusInfinity) {
  expect({{"logits", rows({{1, -kInf, 0}})}, {"target", rows({{1, 0, 0}})}}, {}, 0.313262,
         {-0.268941, 0, 0.268941});
}

TEST_P(CrossEntropySemantics, WeightOfZeroAgainstAMaskedLabel) {
  const Inputs inputs = {
      {"logits", rows({{0, -kInf}, {0, 0}})}, {"target", labels({1, 0})}, {"weight", {1, 0}}};
  expect(inputs, {}, 0.6931472, {0, 0, -0.5, 0.5});
}

TEST_P(CrossEntropySemantics, InRangeIgnoreIndex) {
  expect({{"logits", rows({kRamp, kRamp})}, {"target", labels({1, 2})}}, {{"ignore_index", 1}},
         0.407606, joined({0, 0, 0}, kRampGradient));
}

TEST_P(CrossEntropySemantics, IgnoredRowsLeaveTheMeanWhateverTheyHold) {
  for (const List& ignored : {kRamp, List{kNan, kInf, 0}, List{-kInf, -kInf, -kInf}}) {
    for (const DType type : {DType::kI64, DType::kI32}) {
      expect({{"logits", rows({kRamp, ignored})}, {"target", labels({2, -100}, type)}}, {},
             0.407606, joined(kRampGradient, {0, 0, 0}));
    }
  }
}

TEST_P(CrossEntropySemantics, VoidLabelWithWeights) {
  for (const DType type : {DType::kI64, DType::kU8}) {
    expect({{"logits", rows({kRamp, kRamp, kRamp})},
            {"target", labels({0, 2, 255}, type)},
            {"weight", {1, 1, 3}}},
           {{"ignore_index", 255}}, 0.907606,
           {-0.2274924, 0.06118212, 0.1663102, 0.06752293, 0.1835464, -0.2510693, 0, 0, 0});
  }
}

TEST_P(CrossEntropySemantics, MeanOfNoRows) {
  expect({{"logits", rows({kRamp})}, {"target", labels({-100})}}, {}, kNan, {0, 0, 0});
  expect({{"logits", Array(Dims{0, 3}, List())}, {"target", labels({})}}, {}, kNan, {}, run_as_is);
  expect({{"logits", rows({kRamp})}, {"target", labels({2})}, {"divisor", scalar(0)}}, {}, kInf,
         {0, 0, 0});
}

TEST_P(CrossEntropySemantics, NoClasses) {
  const Array none(Dims{2, 0}, List());
  expect({{"logits", none}, {"target", none}}, {}, 0, {}, run_as_is);
}

TEST_P(CrossEntropySemantics, BadLabel) {
  for (const int64_t label : {int64_t{-4}, int64_t{3}, (int64_t{1} << 32) + 1}) {
    const Inputs inputs = {{"logits", rows({kRamp, kRamp})},
                           {"target", labels({0, static_cast<double>(label)})}};
    EXPECT_EQ(error_of(OAR_OUT_OF_RANGE, "cross_entropy", inputs),
              concat("target: expected a class in [0, 3) or ignore_index (-100), got ", label,
                     " at position [1]"));
  }
}

TEST_P(CrossEntropySemantics, TargetsNotSummingToOne) {
  Results even = run("cross_entropy", {{"logits", rows({{0, 0}})}, {"target", rows({{1, 1}})}});
  EXPECT_TRUE(near(even["loss"], {1.386294}));
  // Two terms of size 1 cancel here. The faulty p - q would give -0.5.
  for (const double gradient : even["grad_logits"]) EXPECT_NEAR(gradient, 0, 1e-7);
  expect({{"logits", rows({{0, 0}})}, {"target", rows({{3, 1}})}}, {}, 2.772589, {-1, 1});
}

TEST_P(CrossEntropySemantics, SoftTargetsWithWeightsAverageOverRows) {
  expect({{"logits", rows({{0, 0}, {0, 0}})},
          {"target", rows({{1, 0}, {0.5, 0.5}})},
          {"weight", {1, 3}}},
         {}, 1.039721, {-0.25, 0.25, 0.25, -0.25});
}

TEST_P(CrossEntropySemantics, ConfidentPrediction) {
  for (const Array& target : {labels({0}), rows({{1, 0}})}) {
    expect({{"logits", rows({{20, 0}})}, {"target", target}}, {}, 2.061154e-9,
           {-2.061154e-9, 2.061154e-9});
  }
}

TEST_P(CrossEntropySemantics, LargeCommonOffset) {
  const double offset = dtype() == DType::kF16 ? 6e4 : 3e7;
  expect({{"logits", rows({{offset, offset, offset}})}, {"target", labels({0})}}, {}, 1.098612,
         {-0.6666667, 0.3333333, 0.3333333});
}

TEST_P(CrossEntropySemantics, VeryWrongPrediction) {
  expect({{"logits", rows({{0, -200}})}, {"target", labels({1})}}, {}, 200, {1, -1});
}

TEST_P(CrossEntropySemantics, NanRowIsNanEvenAtWeightZero) {
  for (const List& row : {List{0, kInf}, List{kNan, 0}, List{-kInf, -kInf}}) {
    expect({{"logits", rows({row})}, {"target", labels({0})}, {"weight", {0, 1}}},
           {{"reduction", OAR_REDUCTION_SUM}}, kNan, {kNan, kNan});
  }
}

TEST_P(CrossEntropySemantics, Smoothing) {
  const Options smoothing = {{"label_smoothing", 0.1}};
  expect({{"logits", rows({{0, 1, 2, 3}})}, {"target", labels({3})}}, smoothing, 0.590190,
         {0.007058603, 0.06214432, 0.2118828, -0.2810857}, run_as_is);
  const Inputs masked = {{"logits", rows({{0, -kInf}})}, {"target", labels({0})}};
  expect(masked, smoothing, kInf, {0.05, -0.05}, run_as_is);
  expect(masked, {{"label_smoothing", 0.1}, {"softcap", 30}}, kInf, {0.05, 0}, run_as_is);
}

TEST_P(CrossEntropySemantics, ScaleThenCapThenZLoss) {
  expect({{"logits", rows({{0, 1, 2, -kInf}})}, {"target", labels({2})}, {"weight", {1, 1, 2, 1}}},
         {{"logit_scale", 2}, {"softcap", 3}, {"z_loss", 0.25}, {"reduction", OAR_REDUCTION_SUM}},
         3.074883, {0.3446714, 1.307636, 0.1671963, 0});
}

TEST_P(CrossEntropySemantics, TheMeanOfZLossIsOverTheKeptRows) {
  const auto weighted = [](double first, double second) {
    return Inputs{{"logits", rows({{0, 0}, {0, 0}, {5, 9}})},
                  {"target", labels({0, 1, -100})},
                  {"weight", {first, second}}};
  };
  const Options z_loss = {{"z_loss", 0.5}};
  for (const double scale : {1, 7}) {
    expect(weighted(scale, 3 * scale), z_loss, 0.9333737,
           {0.0482868, 0.2982868, 0.5482868, -0.2017132, 0, 0});
  }
  expect(weighted(1, 3), {{"z_loss", 0.5}, {"divisor", 8}}, 0.4066302,
         {-0.0191783, 0.1058217, 0.2308217, -0.1441783, 0, 0});
  // Only the term that is divided by 0 loses its gradient.
  expect(weighted(0, 0), z_loss, kNan, {0.1732868, 0.1732868, 0.1732868, 0.1732868, 0, 0});
}

TEST_P(CrossEntropySemantics, GradientAccumulation) {
  // Two even classes cost ln 2, so these weights make token losses of 2 and 1.
  const Array weight(Dims{2}, {2 / 0.69314718, 1 / 0.69314718}, DType::kF64);
  const auto loss = [&](const List& target, bool as_tensor) {
    Inputs inputs = {{"logits", rows(std::vector(target.size(), List{0, 0}))},
                     {"target", labels(target)},
                     {"weight", weight}};
    if (as_tensor) inputs.emplace("divisor", Array(Dims(), {4}, DType::kI64));
    return run("cross_entropy", inputs, as_tensor ? Options{} : Options{{"divisor", 4}})["loss"][0];
  };
  for (const bool as_tensor : {false, true}) {
    EXPECT_TRUE(near({loss({0}, as_tensor) + loss({1, 1, 1}, as_tensor)}, {1.25}));
  }
}

TEST_P(CrossEntropySemantics, StatsAndSoftmaxOfAnIgnoredRow) {
  Results results = run("cross_entropy",
                        {{"logits", rows({kRamp, {0, 0, -kInf}})}, {"target", labels({0, -100})}});
  EXPECT_TRUE(near(results["stats"], {2, 0, 0.407606, 0}));
  EXPECT_TRUE(near(results["softmax"], {0.09003057, 0.2447285, 0.6652410, 0.5, 0.5, 0}));
}

TEST_P(CrossEntropySemantics, SoftmaxGradientFlowsThroughAnIgnoredRow) {
  Inputs inputs = {{"upstream", scalar(1)},
                   {"target", labels({-100})},
                   {"stats", rows({{0}, {0}})},
                   {"softmax_upstream", rows({{1, 0}})}};
  Inputs from_softmax = inputs;
  inputs.emplace("logits", rows({{5, 5}}));
  from_softmax.emplace("softmax", rows({{0.5, 0.5}}));
  EXPECT_TRUE(near(run("cross_entropy_grad", inputs)["grad_logits"], {0.25, -0.25}));
  EXPECT_TRUE(
      near(run("cross_entropy_grad_from_softmax", from_softmax)["grad_logits"], {0.25, -0.25}));
}

TEST_P(CrossEntropySemantics, PerRowUpstreamAndTheTargetsGradient) {
  Results gradients = run_as_is("cross_entropy_grad",
                                {{"upstream", {0, 3}},
                                 {"logits", rows({{0, -kInf}, {0, 0}})},
                                 {"target", rows({{1, 0}, {0, 1}})},
                                 {"weight", {1, 2}}},
                                {{"reduction", OAR_REDUCTION_NONE}});
  EXPECT_TRUE(near(gradients["grad_logits"], {0, 0, 3, -3}));
  EXPECT_TRUE(near(gradients["grad_target"], {0, 0, 2.079442, 4.158883}));
}

}  // namespace
}  // namespace oar::test
