// Known answers for the activations' corners, limits and tails, and for the gates.
#include "semantics.h"

namespace oar::test {
namespace {

// An op at some points.
struct Known {
  std::string op;
  std::map<std::string, double> options;
  List x;
  List y;
  List slopes;
};

#define EXPECT_KNOWN(known)                                                                  \
  do {                                                                                       \
    SCOPED_TRACE((known).op);                                                                \
    const Dims shape = {std::ssize((known).x)};                                              \
    Inputs inputs = {{"x", Array(shape, (known).x)}};                                        \
    EXPECT_TRUE(near(run((known).op, inputs, (known).options)["y"], (known).y));             \
    inputs.emplace("upstream", Array(shape, List((known).x.size(), 1)));                     \
    EXPECT_TRUE(                                                                             \
        near(run((known).op + "_grad", inputs, (known).options)["grad_x"], (known).slopes)); \
  } while (false)

TEST_P(Semantics, RectifiersAtTheirCornersAndLimits) {
  const List ramp = {-kInf, -3, -1.5, 0, 3, kInf, kNan};
  const List dead_zone = {-kInf, -1, -0.5, 0.5, 1, kInf, kNan};
  // clang-format off
  const std::vector<Known> table = {
      {"relu6", {}, {-kInf, 0, 1, 6, kInf, kNan}, {0, 0, 1, 6, 6, kNan}, {0, 0, 1, 0, 0, kNan}},
      {"leaky_relu", {}, {-kInf, -1, 0, 1, kNan}, {-kInf, -0.01, 0, 1, kNan},
       {0.01, 0.01, 0.01, 1, kNan}},
      {"leaky_relu", {{"negative_slope", 0}}, {-kInf, kInf}, {0, kInf}, {0, 1}},
      {"hardtanh", {}, {-kInf, -1, 0, 1, kInf, kNan}, {-1, -1, 0, 1, 1, kNan}, {0, 0, 1, 0, 0, kNan}},
      {"hardtanh", {{"min_val", -kInf}}, {-kInf, -8, 8}, {-kInf, -8, 1}, {0, 1, 0}},  // a corner
      {"hardsigmoid", {}, ramp, {0, 0, 0.25, 0.5, 1, 1, kNan}, {0, 0, 1 / 6., 1 / 6., 0, 0, kNan}},
      {"hardsigmoid", {{"alpha", -0.25}}, {-2, 1, 2}, {1, 0.25, 0}, {0, -0.25, 0}},
      {"hardsigmoid", {{"alpha", 0}}, {-kInf, 0, kNan}, {0.5, 0.5, kNan}, {0, 0, kNan}},
      {"hardswish", {}, ramp, {0, 0, -0.375, 0, 3, kInf, kNan}, {0, 0, 0, 0.5, 1, 1, kNan}},
      {"hardshrink", {}, dead_zone, {-kInf, -1, 0, 0, 1, kInf, kNan}, {1, 1, 0, 0, 1, 1, kNan}},
      {"softshrink", {}, dead_zone, {-kInf, -0.5, 0, 0, 0.5, kInf, kNan}, {1, 1, 0, 0, 1, 1, kNan}},
      {"softshrink", {{"bias", -2}}, {-1, 0.5, 1}, {-3, 0, 3}, {1, 0, 1}},
      {"threshold", {{"value", 7}}, {-kInf, 1, 2, kNan}, {7, 7, 2, kNan}, {0, 0, 1, kNan}}};
  // clang-format on
  for (const Known& known : table) EXPECT_KNOWN(known);
}

TEST_P(Semantics, SmoothActivationsTakeTheirLimits) {
  const List x = {-kInf, 0, kInf, kNan};
  const std::vector<Known> table = {
      {"elu", {{"alpha", 2}}, x, {-2, 0, kInf, kNan}, {0, 2, 1, kNan}},
      {"celu", {{"alpha", 2}}, x, {-2, 0, kInf, kNan}, {0, 1, 1, kNan}},
      {"celu", {{"alpha", -2}}, x, {-kInf, 0, kInf, kNan}, {kInf, 1, 1, kNan}},
      {"selu", {}, x, {-1.758099, 0, kInf, kNan}, {0, 1.758099, 1.050701, kNan}},
      {"softplus", {}, x, {0, 0.6931472, kInf, kNan}, {0, 0.5, 1, kNan}},
      {"softplus", {{"threshold", kInf}}, x, {0, 0.6931472, kInf, kNan}, {0, 0.5, 1, kNan}},
      {"softplus", {{"beta", -1}}, x, {-kInf, -0.6931472, 0, kNan}, {1, 0.5, 0, kNan}},
      {"softsign", {}, x, {-1, 0, 1, kNan}, {0, 1, 0, kNan}},
      {"mish", {}, x, {0, 0, kInf, kNan}, {0, 0.6, 1, kNan}},
      {"logsigmoid", {}, x, {-kInf, -0.6931472, 0, kNan}, {1, 0.5, 0, kNan}},
      {"tanhshrink", {}, x, {-kInf, 0, kInf, kNan}, {1, 0, 1, kNan}}};
  for (const Known& known : table) EXPECT_KNOWN(known);
}

TEST_P(Semantics, SmoothActivationsKeepTheirTails) {
  const std::vector<Known> table = {
      {"elu", {}, {-0x1p-20, -64}, {-9.536739e-7, -1}, {0.999999, 1.603811e-28}},
      {"softplus", {}, {-64}, {1.603811e-28}, {1.603811e-28}},
      {"softplus", {{"threshold", 1}}, {1, 2}, {1.313262, 2}, {0.7310586, 1}},
      {"logsigmoid", {}, {64, -200}, {-1.603811e-28, -200}, {1.603811e-28, 1}},
      {"mish", {}, {-88}, {-5.328049e-37}, {-5.267503e-37}},
      {"tanhshrink", {}, {0x1p-10, -1}, {3.104407e-10, -0.2384058}, {9.536737e-7, 0.5800257}}};
  for (const Known& known : table) EXPECT_KNOWN(known);
}

TEST_P(Semantics, AFlatGradientIgnoresItsUpstream) {
  for (const char* op : {"relu6_grad", "hardshrink_grad", "softshrink_grad", "threshold_grad"}) {
    EXPECT_TRUE(near(run(op, {{"upstream", {kInf, kNan}}, {"x", {0, 0}}})["grad_x"], {0, 0})) << op;
  }
}

TEST_P(Semantics, PreluSumsItsWeightsGradient) {
  Inputs inputs = {{"x", rows({{-1, 2, 0}, {-4, -8, kInf}})}, {"weight", {0.5, -1, 2}}};
  EXPECT_TRUE(near(run_as_is("prelu", inputs)["y"], {-0.5, 2, 0, -2, 8, kInf}));
  inputs.emplace("upstream", rows({{1, 2, 3}, {4, 5, 6}}));
  Results gradients = run_as_is("prelu_grad", inputs);
  EXPECT_TRUE(near(gradients["grad_x"], {0.5, 2, 6, 2, -5, 6}));
  EXPECT_TRUE(near(gradients["grad_weight"], {-17, -40, 0}));

  const Array none(Dims{0, 3}, {});
  inputs.at("x") = inputs.at("upstream") = none;
  EXPECT_TRUE(near(run_as_is("prelu_grad", inputs)["grad_weight"], {0, 0, 0}));
}

TEST_P(Semantics, GluGatesTheFirstHalfByTheSecond) {
  Inputs inputs = {{"x", rows({{2, 0}, {kInf, -kInf}})}};
  EXPECT_TRUE(near(run_as_is("glu", inputs, {{"axis", 0}})["y"], {2, 0}));
  inputs = {{"x", rows({{2, 0}, {3, kInf}})}, {"upstream", rows({{4}, {5}})}};
  EXPECT_TRUE(near(run_as_is("glu_grad", inputs)["grad_x"], {2, 2, 5, 0}));
  EXPECT_EQ(error_of(OAR_INVALID_ARGUMENT, "glu", {{"x", {1, 2, 3}}}),
            "x: expected an even size along axis -1, got shape [3]");
}

TEST_P(Semantics, GatesGiveBothGradients) {
  Inputs inputs = {{"gate", {-kInf, 0, 2, kInf}}, {"up", {3, 3, -1, 3}}};
  EXPECT_TRUE(near(run("swiglu", inputs)["y"], {0, 0, -1.761594, kInf}));
  EXPECT_TRUE(near(run("geglu", inputs)["y"], {0, 0, -1.954500, kInf}));
  inputs.emplace("upstream", Array{1, 2, 1, 1});
  Results gradients = run("swiglu_grad", inputs);
  EXPECT_TRUE(near(gradients["grad_gate"], {0, 3, -1.090784, 3}));
  EXPECT_TRUE(near(gradients["grad_up"], {0, 0, 1.761594, kInf}));
  gradients = run("geglu_grad", inputs);
  EXPECT_TRUE(near(gradients["grad_gate"], {0, 3, -1.085232, 3}));
  EXPECT_TRUE(near(gradients["grad_up"], {0, 0, 1.954500, kInf}));
}

TEST_P(Semantics, SoftminMasksWithPositiveInfinity) {
  EXPECT_TRUE(near(run_as_is("softmin", {{"x", {0, kInf, 1}}})["y"], {0.7310586, 0, 0.2689414}));
  EXPECT_TRUE(near(run_as_is("softmin", {{"x", {0, -kInf}}})["y"], {kNan, kNan}));
}

}  // namespace
}  // namespace oar::test
