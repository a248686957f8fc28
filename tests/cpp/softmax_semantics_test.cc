// Known answers for softmax, log_softmax and logsumexp.
#include <cmath>

#include "semantics.h"

namespace oar::test {
namespace {

TEST_P(Semantics, SoftmaxFamilyValues) {
  const Inputs x = {{"x", rows({{0, 1, 2}, {2, 1, 0}})}};
  EXPECT_TRUE(near(run("softmax", x)["y"],
                   {0.09003057, 0.2447285, 0.6652410, 0.6652410, 0.2447285, 0.09003057}));
  EXPECT_TRUE(near(run("log_softmax", x)["y"],
                   {-2.407606, -1.407606, -0.4076060, -0.4076060, -1.407606, -2.407606}));
  EXPECT_TRUE(near(run("logsumexp", x)["y"], {2.407606, 2.407606}));
}

TEST_P(Semantics, InnerAxis) {
  EXPECT_TRUE(near(run_as_is("softmax", {{"x", rows({{0, -200}, {1, -199}})}}, {{"axis", 0}})["y"],
                   {0.268941, 0.268941, 0.731059, 0.731059}));
}

TEST_P(Semantics, EmptyAndZeroDimensional) {
  for (const Dims& shape : {Dims{3, 0}, Dims{0, 3}}) {
    EXPECT_TRUE(near(run_as_is("log_softmax", {{"x", Array(shape, List())}})["y"], {}));
  }
  EXPECT_TRUE(near(run_as_is("softmax", {{"x", scalar(5)}})["y"], {1}));
  EXPECT_TRUE(near(run_as_is("log_softmax", {{"x", scalar(5)}})["y"], {0}));
  EXPECT_TRUE(near(run_as_is("logsumexp", {{"x", scalar(5)}})["y"], {5}));
  EXPECT_TRUE(
      near(run_as_is("logsumexp", {{"x", Array(Dims{2, 0}, List())}})["y"], {-kInf, -kInf}));
}

// A kernel that visited each of these rows would never return.
TEST_P(Semantics, AnyNumberOfEmptyRows) {
  const Array x(Dims{int64_t{1} << 50, 0}, List());
  for (const std::string op : {"softmax", "softmin", "log_softmax"}) {
    EXPECT_TRUE(near(run_as_is(op, {{"x", x}})["y"], {}));
    EXPECT_TRUE(near(run_as_is(op + "_grad", {{"upstream", x}, {"y", x}})["grad_x"], {}));
  }
  EXPECT_TRUE(near(run_as_is("softmax", {{"x", x}, {"mask", scalar(0)}})["y"], {}));
}

TEST_P(Semantics, RowsThatAreNotFinite) {
  Inputs x = {{"x", rows({{0, -kInf}, {-kInf, -kInf}, {0, kInf}, {kNan, 0}, {kInf, kNan}})}};
  const auto with_nan_rows = [](List first) {
    first.resize(10, kNan);
    return first;
  };
  EXPECT_TRUE(near(run("softmax", x)["y"], with_nan_rows({1, 0})));
  EXPECT_TRUE(near(run("softmax", x, {{"masked_rows", OAR_MASKED_ROWS_ZERO}})["y"],
                   with_nan_rows({1, 0, 0, 0})));
  EXPECT_TRUE(near(run("log_softmax", x)["y"], with_nan_rows({0, -kInf})));
  EXPECT_TRUE(near(run("logsumexp", x)["y"], {0, -kInf, kInf, kNan, kNan}));
  x.emplace("upstream", Array{2, 2, 2, 2, 2});
  EXPECT_TRUE(near(run("logsumexp_grad", x)["grad_x"], with_nan_rows({2, 0})));
}

TEST_P(Semantics, MaskedClassStaysMaskedThroughAnyScale) {
  const Inputs x = {{"x", rows({{1, -kInf, 0}})}};
  EXPECT_TRUE(near(run("softmax", x, {{"scale", 0}})["y"], {0.5, 0, 0.5}));
  EXPECT_TRUE(near(run("softmax", x, {{"scale", -1}})["y"], {0.268941, 0, 0.731059}));
}

TEST_P(Semantics, MaskComesAfterTheScale) {
  EXPECT_TRUE(near(run("softmax", {{"x", rows({{2, 2, 2}})}, {"mask", rows({{0, 1, -kInf}})}},
                       {{"scale", 0.5}})["y"],
                   {0.268941, 0.731059, 0}));
}

TEST_P(Semantics, BooleanMaskHidesWhateverXHolds) {
  const Array keep(Dims{1, 4}, {1, 0, 0, 1}, DType::kBool);
  EXPECT_TRUE(near(run("softmax", {{"x", rows({{0, kNan, kInf, 1}})}, {"mask", keep}})["y"],
                   {0.268941, 0, 0, 0.731059}));
}

TEST_P(Semantics, ConfidentLogSoftmax) {
  const Inputs x = {{"x", rows({{0, -20}, {-200, 0}})}};
  const List y = run("log_softmax", x)["y"];
  EXPECT_TRUE(near({y[0], y[1], y[2]}, {-2.061154e-9, -20, -200}));
  EXPECT_TRUE(near({run("logsumexp", x)["y"][0]}, {2.061154e-9}));
}

TEST_P(Semantics, LogsumexpGradientAtALargeOffset) {
  const double offset = dtype() == DType::kF16 ? 6e4 : 3e7;
  EXPECT_TRUE(near(
      run("logsumexp_grad", {{"upstream", {3}}, {"x", rows({{offset, offset, offset}})}})["grad_x"],
      {1, 1, 1}));
}

TEST_P(Semantics, MaskedClassTakesNoGradientEvenAnInfiniteOne) {
  Results gradients =
      run("softmax_grad", {{"upstream", rows({{1, kInf, 0}})}, {"y", rows({{0.25, 0, 0.75}})}},
          {{"scale", 2}});
  EXPECT_TRUE(near(gradients["grad_x"], {0.375, 0, -0.375}));
  EXPECT_TRUE(near(gradients["grad_mask"], {0.1875, 0, -0.1875}));
}

TEST_P(Semantics, SoftmaxKeepsManyTinyTermsBesideALargeOne) {
  if (dtype() != DType::kF32) GTEST_SKIP() << "the terms are chosen for float32's last bit";
  for (const double gap : {18.25, 21.0}) {
    List x(4096, -gap);
    x[0] = 0;
    const double y = run_as_is("softmax", {{"x", Array(Dims{4096}, x)}})["y"].at(0);
    EXPECT_NEAR(y, 1 / (1 + 4095 * std::exp(-gap)), 8 * 0x1p-24);
  }
}

TEST_P(Semantics, LogSumKeepsManyTinyTermsBesideTwoLargeOnes) {
  if (dtype() != DType::kF32) GTEST_SKIP() << "the terms are chosen for float32's last bit";
  for (const double gap : {18.25, 21.0}) {
    List x(4096, -gap);
    x[0] = 0;
    x[1] = -0x1p-10;
    const double y = run_as_is("logsumexp", {{"x", Array(Dims{4096}, x)}})["y"].at(0);
    EXPECT_NEAR(y, std::log(1 + std::exp(x[1]) + 4094 * std::exp(-gap)), 8 * 0x1p-24);
  }
}

TEST_P(Semantics, ALongRowsMaximaMayLieAnywhere) {
  if (dtype() != DType::kF32) GTEST_SKIP() << "one type will do for rows this long";
  constexpr int64_t kClasses = 9000;
  const auto logsumexp = [](std::initializer_list<int64_t> places, double top) {
    List x(kClasses, -30);
    for (const int64_t place : places) x[place] = top;
    return run_as_is("logsumexp", {{"x", Array(Dims{kClasses}, x)}})["y"];
  };
  for (const int64_t place : {0, 5000, 8999}) {
    EXPECT_TRUE(near(logsumexp({place}, 0), {(kClasses - 1) * std::exp(-30)}));
  }
  EXPECT_TRUE(near(logsumexp({7, 5000, 8999}, 0), {std::log(3)}));
  EXPECT_TRUE(near(logsumexp({7, 8999}, kInf), {kInf}));
}

TEST_P(Semantics, SoftmaxOfARowOwesNothingToItsNeighbours) {
  constexpr int kClasses = 45;
  const List x = {kNan, 7, -kInf, 7, kInf, 7};
  std::vector<List> batch;
  List want;
  for (const double value : x) {
    batch.emplace_back(kClasses, value);
    want.insert(want.end(), kClasses, value == 7 ? 1.0 / kClasses : (value < 0 ? 0 : kNan));
  }
  EXPECT_TRUE(
      near(run_as_is("softmax", {{"x", rows(batch)}}, {{"masked_rows", OAR_MASKED_ROWS_ZERO}})["y"],
           want));
}

}  // namespace
}  // namespace oar::test
