// Known answers for the losses beyond cross-entropy: kinks, zeros, infinities and tails.
#include <oarlock/loss_options.h>

#include <cmath>

#include "semantics.h"

namespace oar::test {
namespace {

using Options = std::map<std::string, double>;

Options unreduced(Options options = {}) {
  options["reduction"] = OAR_REDUCTION_NONE;
  return options;
}

// The inputs of the _grad op, with the same upstream for each element.
std::map<std::string, Array> with_upstream(std::map<std::string, Array> inputs, double upstream) {
  const Array& x = inputs.at("x");
  inputs.emplace("upstream", Array(x.shape, List(x.values.size(), upstream)));
  return inputs;
}

TEST_P(Semantics, KlAtZeros) {
  const DType wide = compute_type(dtype());
  const Array x(Dims{3}, {std::log(0.25), std::log(0.75), -kInf}, wide);
  const Options sum = {{"reduction", OAR_REDUCTION_SUM}};
  Results results = run_as_is("kl_div", {{"x", x}, {"target", {0.5, 0.5, 0}}}, sum);
  EXPECT_TRUE(near(results["loss"], {0.143841}));
  EXPECT_TRUE(near(results["grad_x"], {-0.5, -0.5, 0}));

  const Array logs(Dims{3}, {std::log(0.5), std::log(0.5), -kInf}, wide);
  results = run_as_is("kl_div", {{"x", x}, {"target", logs}},
                      {{"reduction", OAR_REDUCTION_SUM}, {"log_target", 1}});
  EXPECT_TRUE(near(results["loss"], {0.143841}));
  EXPECT_TRUE(near(results["grad_x"], {-0.5, -0.5, 0}));
}

TEST_P(Semantics, KlAtTheEnds) {
  const Inputs inputs = {{"x", {-kInf, -kInf, -1, kNan, -1, -2}}, {"target", {0, 1, 0, 0, -1, 1}}};
  EXPECT_TRUE(near(run("kl_div", inputs, unreduced())["loss"], {0, kInf, 0, kNan, kNan, 2}));
  EXPECT_TRUE(near(run("kl_div_grad", with_upstream(inputs, 2), unreduced())["grad_target"],
                   {0, kInf, 0, kNan, kNan, 6}));
}

TEST_P(Semantics, KlBatchMean) {
  const Inputs inputs = {{"x", rows({{-1, -2, -3}, {-4, -5, -6}})},
                         {"target", rows({{1, 0, 0}, {0, 0, 1}})}};
  Results results = run_as_is("kl_div", inputs, {{"reduction", OAR_REDUCTION_BATCHMEAN}});
  EXPECT_TRUE(near(results["loss"], {3.5}));
  EXPECT_TRUE(near(results["grad_x"], {-0.5, 0, 0, 0, 0, -0.5}));
}

TEST_P(Semantics, DistancesAtKinksAndInfinities) {
  const Inputs inputs = {{"x", {1, 1.5, 3, -4, kInf, kNan}}, {"target", {1, 1, 1, 1, 1, 1}}};
  const auto check = [&](const std::string& op, const Options& options, const List& loss,
                         List slope) {
    Results results = run(op, inputs, unreduced(options));
    EXPECT_TRUE(near(results["loss"], loss)) << op;
    EXPECT_TRUE(near(results["grad_x"], slope)) << op;
    for (double& value : slope) value *= -2;
    results = run(op + "_grad", with_upstream(inputs, 2), unreduced(options));
    EXPECT_TRUE(near(results["grad_target"], slope)) << op;
  };
  check("mse_loss", {}, {0, 0.25, 4, 25, kInf, kNan}, {0, 1, 4, -10, kInf, kNan});
  check("l1_loss", {}, {0, 0.5, 2, 5, kInf, kNan}, {0, 1, 1, -1, 1, kNan});
  check("smooth_l1_loss", {{"beta", 0}}, {0, 0.5, 2, 5, kInf, kNan}, {0, 1, 1, -1, 1, kNan});
  check("smooth_l1_loss", {{"beta", 2}}, {0, 0.0625, 1, 4, kInf, kNan}, {0, 0.25, 1, -1, 1, kNan});
  check("huber_loss", {{"delta", 2}}, {0, 0.125, 2, 8, kInf, kNan}, {0, 0.5, 2, -2, 2, kNan});
}

TEST_P(Semantics, WeightedMeansOfDistances) {
  const Inputs inputs = {
      {"x", rows({{2, kInf}, {-1, 5}})}, {"target", rows({{0, 0}, {0, 0}})}, {"weight", {2, 0}}};
  Results results = run_as_is("mse_loss", inputs);
  EXPECT_TRUE(near(results["loss"], {2.5}));
  EXPECT_TRUE(near(results["grad_x"], {2, 0, -1, 0}));
  EXPECT_TRUE(near(run_as_is("l1_loss", inputs)["loss"], {1.5}));
  EXPECT_TRUE(near(run_as_is("huber_loss", inputs)["loss"], {1}));

  results = run("mse_loss", {{"x", {1}}, {"target", {0}}, {"weight", {0}}});
  EXPECT_TRUE(near(results["loss"], {kNan}));
  EXPECT_TRUE(near(results["grad_x"], {0}));
}

TEST_P(Semantics, SquaredErrorsBeyondHalfPrecision) {
  EXPECT_TRUE(near(run("mse_loss", {{"x", {256, 0}}, {"target", {0, 0}}})["loss"], {32768}));
}

TEST_P(Semantics, HingeEmbedding) {
  const Inputs inputs = {{"x", {-3, 0.5, 2, 3, kInf, 0.5, kNan, 1}},
                         {"target", {1, -1, -1, -1, -1, 0, -1, kNan}}};
  Results results = run("hinge_embedding_loss", inputs, unreduced({{"margin", 2}}));
  EXPECT_TRUE(near(results["loss"], {-3, 1.5, 0, 0, 0, 2, kNan, kNan}));
  EXPECT_TRUE(near(results["grad_x"], {1, -1, 0, 0, 0, 0, kNan, kNan}));
}

TEST_P(Semantics, MarginRanking) {
  for (const DType type : {dtype(), DType::kI64}) {
    const Inputs inputs = {{"x", {1, 1, 2, kInf, kNan}},
                           {"other", {3, 3, 1, 0, 0}},
                           {"target", labels({1, -1, 1, 1, 1}, type)}};
    Results results = run("margin_ranking_loss", inputs, unreduced({{"margin", 1}}));
    EXPECT_TRUE(near(results["loss"], {3, 0, 0, 0, kNan}));
    EXPECT_TRUE(near(results["grad_x"], {-1, 0, 0, 0, kNan}));
    EXPECT_TRUE(near(results["grad_other"], {1, 0, 0, 0, kNan}));
  }
}

TEST_P(Semantics, SoftMarginConfidentAndVeryWrong) {
  const Inputs inputs = {{"x", {20, 200, kInf, kInf, kInf}}, {"target", {1, -1, 1, -1, 0}}};
  Results results = run("soft_margin_loss", inputs, unreduced());
  EXPECT_TRUE(near(results["loss"], {2.061154e-9, 200, 0, kInf, 0.6931472}));
  EXPECT_TRUE(near(results["grad_x"], {-2.061154e-9, 1, 0, 1, 0}));
}

TEST_P(Semantics, PoissonAtTheEnds) {
  Results results =
      run("poisson_nll_loss", {{"x", {0, -kInf, -kInf, kInf, 1000}}, {"target", {3, 0, 2, 2, 2}}},
          unreduced());
  EXPECT_TRUE(near(results["loss"], {1, 0, kInf, kInf, kInf}));
  EXPECT_TRUE(near(results["grad_x"], {-2, 0, -2, kInf, kInf}));

  results = run("poisson_nll_loss", {{"x", {0, 0, 1, 1, kInf}}, {"target", {0, 1, 1, 2, 2}}},
                unreduced({{"log_input", 0}, {"eps", 0}, {"full", 1}}));
  EXPECT_TRUE(near(results["loss"], {0, kInf, 1, 1.6518065, kInf}));
  EXPECT_TRUE(near(results["grad_x"], {1, -kInf, 0, -1, 1}));
}

TEST_P(Semantics, GaussianClampsTheVarianceButNotItsGradient) {
  Results results =
      run("gaussian_nll_loss", {{"x", {1, 1, 3}}, {"target", {0, 0, 1}}, {"var", {0, 0.25, 4}}},
          unreduced({{"eps", 0.25}}));
  EXPECT_TRUE(near(results["loss"], {1.3068528, 1.3068528, 1.1931472}));
  EXPECT_TRUE(near(results["grad_x"], {4, 4, 0.5}));
  EXPECT_TRUE(near(results["grad_var"], {-6, -6, 0}));
  const Inputs standard = {{"x", {0}}, {"target", {0}}, {"var", scalar(1)}};
  EXPECT_TRUE(near(run("gaussian_nll_loss", standard, {{"full", 1}})["loss"], {0.9189385}));
}

TEST_P(Semantics, GaussianRefusesANegativeVariance) {
  const std::string message = error_of(OAR_OUT_OF_RANGE, "gaussian_nll_loss",
                                       {{"x", {0, 0}}, {"target", {0, 0}}, {"var", {1, -2}}});
  EXPECT_NE(message.find("var: expected values of 0 or more, got -2 at "), std::string::npos)
      << message;
}

TEST_P(Semantics, FocalConfidentAndInfinite) {
  const Inputs inputs = {{"x", {0, 10, -200, kInf, kInf}}, {"target", {1, 1, 1, 1, 0}}};
  Results results = run("sigmoid_focal_loss", inputs);
  EXPECT_TRUE(near(results["loss"], {0.0433217, 2.339140e-14, 50, 0, kInf}));
  EXPECT_TRUE(near(results["grad_x"], {-0.0745717, -7.017154e-14, -0.25, 0, 0.75}));

  // A power below 1 has an infinite slope at 0, which must not reach the gradient.
  results = run("sigmoid_focal_loss", {{"x", {0, 1000}}, {"target", {1, 1}}},
                {{"gamma", 0.5}, {"alpha", -1}});
  EXPECT_TRUE(near(results["loss"], {0.4901291, 0}));
  EXPECT_TRUE(near(results["grad_x"], {-0.4760857, 0}));

  results =
      run("sigmoid_focal_loss", {{"x", {0, kInf}}, {"target", {1, 1}}, {"normalizer", scalar(2)}},
          {{"gamma", 0}, {"alpha", -1}});
  EXPECT_TRUE(near(results["loss"], {0.3465736, 0}));
}

TEST_P(Semantics, LogLossAtTheEnds) {
  const Inputs inputs = {{"x", {0, 1, 0, 1, 2}}, {"target", {0, 1, 1, 0, 1}}};
  EXPECT_TRUE(
      near(run("log_loss", inputs)["loss"], {-9.9995e-5, -9.9995e-5, 9.2103404, 9.2103404, kNan}));
  Results results = run("log_loss", inputs, {{"epsilon", 0}});
  EXPECT_TRUE(near(results["loss"], {0, 0, kInf, kInf, kNan}));
  EXPECT_TRUE(near(results["grad_x"], {1, -1, -kInf, kInf, -0.5}));
}

TEST_P(Semantics, NllReadsOnlyTheLabels) {
  const Inputs inputs = {
      {"x", rows({{-1, kNan, 0}, {kNan, kNan, kNan}, {0, -kInf, 0}, {0, 0, -2}})},
      {"target", labels({0, 255, 1, 2}, DType::kU8)},
      {"weight", {1, 0, 3}}};
  Results results = run("nll_loss", inputs, {{"ignore_index", 255}});
  EXPECT_TRUE(near(results["loss"], {1.75}));
  EXPECT_TRUE(near(results["grad_x"], {-0.25, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -0.75}));
  EXPECT_TRUE(
      near(run("nll_loss", inputs, {{"ignore_index", 255}, {"divisor", 2}})["loss"], {3.5}));

  results = run("nll_loss", {{"x", rows({{-1, -2}})}, {"target", labels({-100})}});
  EXPECT_TRUE(near(results["loss"], {kNan}));
  EXPECT_TRUE(near(results["grad_x"], {0, 0}));
}

TEST_P(Semantics, ClassLossesRefuseBadLabels) {
  for (const char* op : {"nll_loss", "multi_margin_loss"}) {
    for (const double label : {-1.0, 3.0, 0x1p32 + 1}) {
      const std::string message =
          error_of(OAR_OUT_OF_RANGE, op, {{"x", rows({{0, 1, 2}})}, {"target", labels({label})}});
      EXPECT_NE(message.find("target: expected a class in [0, 3)"), std::string::npos) << message;
    }
  }
}

TEST_P(Semantics, MultiMargin) {
  const Inputs inputs = {{"x", rows({{1, 0, 3, -kInf}, {4, 0, 1, 2}})},
                         {"target", labels({0, 0})},
                         {"weight", {2, 1, 1, 1}}};
  Results results = run_as_is("multi_margin_loss", inputs, unreduced());
  EXPECT_TRUE(near(results["loss"], {1.5, 0}));
  EXPECT_TRUE(near(results["grad_x"], {-0.5, 0, 0.5, 0, 0, 0, 0, 0}));
  results = run_as_is("multi_margin_loss", inputs, {{"p", 2}});
  EXPECT_TRUE(near(results["loss"], {2.25}));
  EXPECT_TRUE(near(results["grad_x"], {-1.5, 0, 1.5, 0, 0, 0, 0, 0}));
}

TEST_P(Semantics, MultilabelIsAMeanOverClasses) {
  const Inputs inputs = {{"x", rows({{0, kInf}, {20, -kInf}})},
                         {"target", rows({{1, 1}, {1, 1}})},
                         {"weight", {1, 0}}};
  Results results = run_as_is("multilabel_soft_margin_loss", inputs, unreduced());
  EXPECT_TRUE(near(results["loss"], {0.3465736, 1.030577e-9}));
  EXPECT_TRUE(near(results["grad_x"], {-0.25, 0, -1.030577e-9, 0}));
}

}  // namespace
}  // namespace oar::test
