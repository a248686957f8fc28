// Known answers for the pointwise ops: activations and elementwise losses.
#include "semantics.h"

namespace oar::test {
namespace {

const std::map<std::string, double> kUnreduced = {{"reduction", OAR_REDUCTION_NONE}};
const std::map<std::string, double> kTanhForm = {{"approximate", OAR_GELU_TANH}};

TEST_P(Semantics, ActivationValues) {
  const Inputs x = {{"x", {-1, 0, 2}}};
  EXPECT_TRUE(near(run("relu", x)["y"], {0, 0, 2}));
  EXPECT_TRUE(near(run("tanh", x)["y"], {-0.7615942, 0, 0.9640276}));
  EXPECT_TRUE(near(run("sigmoid", x)["y"], {0.2689414, 0.5, 0.8807971}));
  EXPECT_TRUE(near(run("silu", x)["y"], {-0.2689414, 0, 1.761594}));
  EXPECT_TRUE(near(run("gelu", x)["y"], {-0.1586553, 0, 1.954500}));
  EXPECT_TRUE(near(run("gelu", x, kTanhForm)["y"], {-0.1588080, 0, 1.954598}));
}

TEST_P(Semantics, ActivationTails) {
  EXPECT_TRUE(near(run("sigmoid", {{"x", {-18, -80}}})["y"], {1.522998e-8, 1.804851e-35}));
  EXPECT_TRUE(near(run("sigmoid", {{"x", {-87, -1000, 1000}}})["y"], {1.645811e-38, 0, 1}));
  EXPECT_TRUE(near(run("silu", {{"x", {-80}}})["y"], {-1.443881e-33}));
  EXPECT_TRUE(near(run("gelu", {{"x", {-6, -12}}})["y"], {-5.919526e-9, -2.131779e-32}));
  const List y = run("tanh", {{"x", {7.9, 9, 10, 20, 0x1p-20}}})["y"];
  EXPECT_TRUE(near(y, {0.9999997, 1, 1, 1, 9.536743e-7}));
  EXPECT_LE(std::ranges::max(y), 1);
}

TEST_P(Semantics, NanPassesThroughEveryActivation) {
  const Array x = {kNan, -1, 2,    kNan, -1, 2,    kNan, -1, 2,   kNan,
                   -1,   2,  kNan, -1,   2,  kNan, -1,   2,  kNan};
  EXPECT_TRUE(near(run("relu", {{"x", x}})["y"],
                   {kNan, 0, 2, kNan, 0, 2, kNan, 0, 2, kNan, 0, 2, kNan, 0, 2, kNan, 0, 2, kNan}));
  for (const std::string name : {"relu", "tanh", "sigmoid", "silu", "gelu"}) {
    const std::string saved(find_op(name + "_grad").inputs[1].name);
    EXPECT_TRUE(near(run(name, {{"x", {kNan}}})["y"], {kNan})) << name;
    EXPECT_TRUE(near(
        run(name + "_grad", {{"upstream", {1, 0, kNan}}, {saved, {kNan, kNan, 0.5}}})["grad_x"],
        {kNan, kNan, kNan}))
        << name;
  }
}

TEST_P(Semantics, ActivationsTakeTheirLimits) {
  const Array x = {kInf, -kInf};
  const Inputs saved = {{"upstream", {3, 3}}, {"x", x}};
  EXPECT_TRUE(near(run("relu", {{"x", x}})["y"], {kInf, 0}));
  EXPECT_TRUE(near(run("tanh", {{"x", x}})["y"], {1, -1}));
  EXPECT_TRUE(near(run("sigmoid", {{"x", x}})["y"], {1, 0}));
  EXPECT_TRUE(near(run("silu", {{"x", x}})["y"], {kInf, 0}));
  EXPECT_TRUE(near(run("silu_grad", saved)["grad_x"], {3, 0}));
  for (const Options& form : {Options{}, kTanhForm}) {
    EXPECT_TRUE(near(run("gelu", {{"x", x}}, form)["y"], {kInf, 0}));
    EXPECT_TRUE(near(run("gelu_grad", saved, form)["grad_x"], {3, 0}));
  }
}

TEST_P(Semantics, ReluGradientSelects) {
  EXPECT_TRUE(near(run("relu_grad", {{"upstream", {5, kInf, kNan}}, {"y", {1, 0, 0}}})["grad_x"],
                   {5, 0, 0}));
}

TEST_P(Semantics, Float16SubnormalsAreKept) {
  EXPECT_GT(run("tanh", {{"x", {0x1p-24}}})["y"].at(0), 0x1.Fp-25);
  EXPECT_EQ(run("relu", {{"x", {0x1p-24}}})["y"], List{0x1p-24});
}

TEST_P(Semantics, BinaryCrossEntropyAtTheEnds) {
  Inputs inputs = {{"x", {0, 1, 0, 1}}, {"target", {0, 1, 1, 0}}};
  EXPECT_TRUE(near(run("binary_cross_entropy", inputs, kUnreduced)["loss"], {0, 0, 100, 100}));
  EXPECT_TRUE(near(run("binary_cross_entropy", inputs)["loss"], {50}));
  inputs.emplace("upstream", Array{1, 1, 1, 1});
  Results gradients = run("binary_cross_entropy_grad", inputs, kUnreduced);
  const double steepest = dtype() == DType::kF16 ? kInf : 1e12;
  EXPECT_TRUE(near(gradients["grad_x"], {0, 0, -steepest, steepest}));
  EXPECT_TRUE(near(gradients["grad_target"], {100, -100, 100, -100}));
}

TEST_P(Semantics, BinaryCrossEntropyOfNanAndOfSmallProbabilities) {
  const Inputs inputs = {
      {"x", {kNan, 0.5, kNan, 0x1p-22}}, {"target", {1, kNan, 0, 0}}, {"weight", {1, 1, 0, 1}}};
  EXPECT_TRUE(near(run("binary_cross_entropy", inputs, kUnreduced)["loss"],
                   {kNan, kNan, kNan, 2.384186e-7}));
}

TEST_P(Semantics, BinaryCrossEntropyRefusesOtherThanProbabilities) {
  EXPECT_EQ(
      error_of(OAR_OUT_OF_RANGE, "binary_cross_entropy", {{"x", {0.5, 1.5}}, {"target", {0, 1}}}),
      "x: expected values in [0, 1], got 1.5 at position [1]");
  EXPECT_EQ(error_of(OAR_OUT_OF_RANGE, "binary_cross_entropy", {{"x", {0.5}}, {"target", {-1}}}),
            "target: expected values in [0, 1], got -1 at position [0]");
  EXPECT_EQ(error_of(OAR_OUT_OF_RANGE, "binary_cross_entropy", {{"x", {kInf}}, {"target", {1}}}),
            "x: expected values in [0, 1], got inf at position [0]");
}

TEST_P(Semantics, NoAccidentalBroadcast) {
  EXPECT_EQ(error_of(OAR_INVALID_ARGUMENT, "binary_cross_entropy",
                     {{"x", rows({{0}, {0}, {0}, {0}})}, {"target", {0, 0, 0, 0}}}),
            "target: expected shape [4, 1] for x of shape [4, 1], got [4]");
}

TEST_P(Semantics, PosWeight) {
  EXPECT_TRUE(near(run("binary_cross_entropy_with_logits",
                       {{"x", {-2}}, {"target", {0.5}}, {"pos_weight", scalar(3)}})["loss"],
                   {3.253856}));
}

TEST_P(Semantics, BinaryLogitsConfidentAndInfinite) {
  Inputs inputs = {{"x", {20, -20, -200, kInf, -kInf, kInf, kInf}},
                   {"target", {1, 0, 1, 1, 0, 0, 0}},
                   {"weight", {1, 1, 1, 1, 1, 1, 0}}};
  EXPECT_TRUE(near(run("binary_cross_entropy_with_logits", inputs, kUnreduced)["loss"],
                   {2.061154e-9, 2.061154e-9, 200, 0, 0, kInf, 0}));
  inputs.emplace("upstream", Array{1, 1, 1, 1, 1, 1, 1});
  EXPECT_TRUE(near(run("binary_cross_entropy_with_logits_grad", inputs, kUnreduced)["grad_x"],
                   {-2.061154e-9, 2.061154e-9, -1, 0, 0, 1, 0}));
}

TEST_P(Semantics, IgnoreValueIsRoundedToTheTargetsType) {
  const Options ignore = {{"ignore_value", 0.3}};
  Inputs inputs = {{"x", {0, kNan}}, {"target", {1, 0.3}}};
  EXPECT_TRUE(near(run("binary_cross_entropy_with_logits", inputs, ignore)["loss"], {0.6931472}));
  inputs.emplace("upstream", scalar(1));
  Results gradients = run_as_is("binary_cross_entropy_with_logits_grad", inputs, ignore);
  EXPECT_TRUE(near(gradients["grad_x"], {-0.5, 0}));
  EXPECT_TRUE(near(gradients["grad_target"], {0, 0}));
}

TEST_P(Semantics, MeanOfNoElements) {
  const Array none(Dims{0}, List());
  EXPECT_TRUE(near(run_as_is("hinge_loss", {{"x", none}, {"target", none}})["loss"], {kNan}));
  const Options ignore = {{"ignore_value", -1}};
  Inputs inputs = {{"x", {2}}, {"target", {-1}}};
  EXPECT_TRUE(near(run("binary_cross_entropy_with_logits", inputs, ignore)["loss"], {kNan}));
  inputs.emplace("upstream", scalar(1));
  EXPECT_TRUE(near(run("binary_cross_entropy_with_logits_grad", inputs, ignore)["grad_x"], {0}));
}

TEST_P(Semantics, HingeLoss) {
  for (const DType type : {dtype(), DType::kI64, DType::kI32, DType::kU8, DType::kBool}) {
    Inputs inputs = {{"x", {0.5, 0.5, 1, -1, 3, kNan}},
                     {"target", labels({1, 0, 1, 0, 1, 1}, type)}};
    EXPECT_TRUE(near(run("hinge_loss", inputs, kUnreduced)["loss"], {0.5, 1.5, 0, 0, 0, kNan}));
    inputs.emplace("upstream", Array{2, 2, 2, 2, 2, 2});
    EXPECT_TRUE(near(run("hinge_loss_grad", inputs, kUnreduced)["grad_x"], {-2, 2, 0, 0, 0, kNan}));
  }
  EXPECT_EQ(error_of(OAR_OUT_OF_RANGE, "hinge_loss", {{"x", {0, 0}}, {"target", {1, -1}}}),
            "target: expected 0 or 1, got -1 at position [1]");
}

}  // namespace
}  // namespace oar::test
