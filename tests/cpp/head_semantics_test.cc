// Known answers for the language-model head. With a hidden state of [1], the weight is the logits.
#include <cmath>

#include "semantics.h"

namespace oar::test {
namespace {

Array column(const List& values, std::optional<DType> dtype = {}) {
  return {Dims{std::ssize(values), 1}, values, dtype};
}

Array in_f32(Array array) {
  array.dtype = DType::kF32;
  return array;
}

Array indices(const std::vector<List>& values) {
  Array array = rows(values);
  array.dtype = DType::kI32;
  return array;
}

class HeadSemantics : public Semantics {
 protected:
  static void expect_results(Results got, const Results& want, std::string_view route) {
    for (const auto& [name, values] : want) {
      if (route != "forward" && !name.starts_with("grad_")) continue;
      EXPECT_TRUE(near(got[name], values)) << name << ", " << route;
    }
  }

  // Checks the results by each route, with the default chunks and the smallest. Without
  // `upstreams`, the forward op's own gradients are checked too.
  static void expect(const std::string& op, const Inputs& inputs, Options options,
                     const Results& want, const Inputs& upstreams = {}) {
    for (const double scratch_bytes : {0, 1}) {
      SCOPED_TRACE(scratch_bytes == 0 ? "default chunks" : "smallest chunks");
      options["scratch_bytes"] = scratch_bytes;
      Results forward = run_as_is(op, inputs, options);
      Results own = want;
      std::erase_if(own, [&](const auto& result) {
        return !upstreams.empty() && result.first.starts_with("grad_");
      });
      expect_results(forward, own, "forward");

      Inputs saved = upstreams.empty() ? Inputs{{"upstream", scalar(1)}} : upstreams;
      saved.insert(inputs.begin(), inputs.end());
      expect_results(run_as_is(op + "_grad", saved, options), want, "without stats");
      if (!forward.contains("stats")) continue;
      saved.emplace("stats", Array(Dims{2, inputs.at("input").shape[0]}, forward["stats"]));
      expect_results(run_as_is(op + "_grad", saved, options), want, "from stats");
    }
  }

  static Inputs one_token(const List& logits, double label) {
    return {{"input", column({1})}, {"linear_weight", column(logits)}, {"target", labels({label})}};
  }
};

INSTANTIATE_TEST_SUITE_P(On, HeadSemantics, testing::ValuesIn(all_variants()),
                         testing::PrintToStringParamName());

const std::string kLoss = "linear_cross_entropy";
const std::string kScores = "token_scores";
const std::string kDivergence = "linear_kl_div";

TEST_P(HeadSemantics, SixteenBitAccumulationOverTokens) {
  expect(kLoss,
         {{"input", column(List(1024, 1))},
          {"linear_weight", column({0, 0})},
          {"linear_bias", {0, 0}},
          {"target", labels(List(1024, 0))}},
         {{"reduction", OAR_REDUCTION_SUM}},
         {{"loss", {709.7827}},
          {"grad_linear_weight", {-512, 512}},
          {"grad_linear_bias", {-512, 512}}});
}

TEST_P(HeadSemantics, SixteenBitAccumulationOverClasses) {
  List weight(5000, 1);
  weight[0] = 0;
  expect(kLoss,
         {{"input", column({0})}, {"linear_weight", column(weight)}, {"target", labels({0})}}, {},
         {{"loss", {8.517193}}, {"grad_input", {0.9998}}});
}

TEST_P(HeadSemantics, PerTokenUpstream) {
  expect(kLoss,
         {{"input", column({1, 2})}, {"linear_weight", column({0, 0})}, {"target", labels({0, 1})}},
         {{"reduction", OAR_REDUCTION_NONE}},
         {{"loss", {0.6931472, 0.6931472}}, {"grad_linear_weight", {3, -3}}},
         {{"upstream", {0, 3}}});
}

TEST_P(HeadSemantics, TheMeanOfZLossIsOverTheKeptTokens) {
  const auto check = [](double scale, double loss, const List& gradient) {
    expect(kLoss,
           {{"input", column({0, 1, 1})},
            {"linear_weight", column({0, 0})},
            {"target", labels({0, 1, -100})},
            {"weight", {scale, 3 * scale}}},
           {{"z_loss", 0.5}}, {{"loss", {loss}}, {"grad_linear_weight", gradient}});
  };
  for (const double scale : {1, 7}) check(scale, 0.9333737, {0.5482868, -0.2017132});
  check(0, kNan, {0.1732868, 0.1732868});
}

TEST_P(HeadSemantics, GradientAccumulation) {
  // Against a logit of 0, the label's, log(e^n - 1) costs n. The two losses come to 1.25.
  expect(kLoss,
         {{"input", column({1})},
          {"linear_weight", in_f32(column({0, 1.8545865}))},
          {"target", labels({0})}},
         {{"divisor", 4}}, {{"loss", {0.5}}, {"grad_linear_weight", {-0.2161662, 0.2161662}}});
  expect(kLoss,
         {{"input", column({1, 1, 1})},
          {"linear_weight", in_f32(column({0, 0.5413249}))},
          {"target", labels({0, 0, 0})},
          {"divisor", labels({4})}},
         {}, {{"loss", {0.75}}, {"grad_linear_weight", {-0.4740904, 0.4740904}}});
}

TEST_P(HeadSemantics, LogitsAreNeverRoundedToSixteenBits) {
  expect(kLoss,
         {{"input", rows({{16, 1}})},
          {"linear_weight", rows({{256, 0}, {256, 0.5}})},
          {"target", labels({0})}},
         {},
         {{"loss", {0.9740770}},
          {"grad_linear_weight", {-9.959349, -0.6224593, 9.959349, 0.6224593}}});
}

TEST_P(HeadSemantics, ConfidentPrediction) {
  expect(kLoss, one_token({20, 0}, 0), {},
         {{"loss", {2.061154e-9}},
          {"grad_input", {-4.122307e-8}},
          {"grad_linear_weight", {-2.061154e-9, 2.061154e-9}}});
  expect(kScores, one_token({20, 0}, 0), {},
         {{"logprob", {-2.061154e-9}},
          {"entropy", {4.328423e-8}},
          {"grad_linear_weight", {-4.122307e-8, 4.122307e-8}}},
         {{"entropy_upstream", {1}}});
}

TEST_P(HeadSemantics, ALossScaleRescuesATinyGradient) {
  expect(kLoss, one_token({20, 0}, 0), {}, {{"grad_linear_weight", {-1.350798e-4, 1.350798e-4}}},
         {{"upstream", in_f32(scalar(65536))}});
}

TEST_P(HeadSemantics, VeryWrongPrediction) {
  expect(kLoss, one_token({0, -200}, 1), {}, {{"loss", {200}}, {"grad_linear_weight", {1, -1}}});
}

TEST_P(HeadSemantics, LargeCommonOffset) {
  Inputs inputs = one_token({0, 0, 0}, 0);
  inputs.emplace("linear_bias", in_f32({3e7, 3e7, 3e7}));
  expect(kLoss, inputs, {},
         {{"loss", {1.098612}}, {"grad_linear_bias", {-0.6666667, 0.3333333, 0.3333333}}});
}

TEST_P(HeadSemantics, BiasThenScaleThenCap) {
  Inputs inputs = one_token({1, 0, 0}, 1);
  inputs.emplace("linear_bias", Array{1, 0, -kInf});
  // z = [2 tanh(0.5), 0, -inf]
  expect(kLoss, inputs, {{"logit_scale", 0.5}, {"softcap", 2}},
         {{"loss", {1.258443}}, {"grad_linear_bias", {0.2815105, -0.3579520, 0}}});
}

TEST_P(HeadSemantics, AnIgnoredTokenMayHoldAnything) {
  const Inputs inputs = {{"input", column({kNan, 1, kInf})},
                         {"linear_weight", column({0, 1, 2})},
                         {"target", labels({-100, 2, -100})}};
  // For its tensor cores, CUDA rounds the logits' gradient first: to 0.2451172 and -0.3339844.
  const bool narrows =
      GetParam().device.name.starts_with("cuda") && GetParam().dtype == DType::kBF16;
  expect(kLoss, inputs, {},
         {{"loss", {0.407606}},
          {"grad_input", {0, narrows ? -0.4228516 : -0.4247896, 0}},
          {"grad_linear_weight", {0.09003057, 0.2447285, -0.3347590}}});
  expect(kScores, inputs, {},
         {{"logprob", {0, -0.407606, 0}},
          {"entropy", {0, 0.8323956, 0}},
          {"argmax", {-1, 2, -1}},
          {"grad_linear_weight", {0.05178652, -0.1039581, 0.05217159}}},
         {{"upstream", {kNan, 1, kNan}}, {"entropy_upstream", {kNan, 1, kNan}}});
}

TEST_P(HeadSemantics, MeanOfNoTokens) {
  const Results nothing = {{"loss", {kNan}}, {"grad_input", {0}}, {"grad_linear_weight", {0, 0}}};
  expect(kLoss, one_token({0, 1}, -100), {}, nothing);
  expect(kDivergence,
         {{"input", column({1})},
          {"linear_weight", column({0, 1})},
          {"teacher_logprobs", rows({{0}})},
          {"teacher_indices", indices({{0}})},
          {"mask", labels({0}, DType::kBool)}},
         {}, nothing);
}

TEST_P(HeadSemantics, ScoresOfMaskedClassesAndNan) {
  const Results scores = run_as_is(kScores, {{"input", column({0, kNan})},
                                             {"linear_weight", column({1, 1, 1})},
                                             {"linear_bias", {-kInf, 0, 0}},
                                             {"target", labels({0, 1})}});
  expect_results(scores,
                 {{"logprob", {-kInf, kNan}}, {"entropy", {0.6931472, kNan}}, {"argmax", {1, -1}}},
                 "forward");
}

TEST_P(HeadSemantics, ArgmaxTiesTakeTheLowestClass) {
  // Ties in a later lane of an earlier vector, in the next vector, and in the last block.
  const int64_t classes = GetParam().form.extra + 24;
  List weight(classes, 0);
  for (const int64_t j : {int64_t{7}, int64_t{8}, int64_t{17}, classes - 1}) weight[j] = 1;
  for (const int64_t j : {classes - 3, classes - 2}) weight[j] = -1;
  const Inputs inputs = {{"input", column({1, -1, 0})},
                         {"linear_weight", column(weight)},
                         {"target", labels({8, 8, 8})}};
  for (const double scratch_bytes : {0, 1}) {
    EXPECT_EQ(run_as_is(kScores, inputs, {{"scratch_bytes", scratch_bytes}})["argmax"],
              (List{7, static_cast<double>(classes - 3), 0}));
  }
}

TEST_P(HeadSemantics, ArgmaxFollowsANegativeScale) {
  EXPECT_EQ(run_as_is(kScores, one_token({1, 0, 2}, 0), {{"logit_scale", -1}})["argmax"], List{1});
}

// The student's softmax is [0.25, 0.75] at this temperature.
std::map<std::string, Array> student(double temperature, std::map<std::string, Array> teacher) {
  teacher.emplace("input", column({1}));
  teacher.emplace("linear_weight", column({0, temperature * std::log(3.0)}, DType::kF32));
  return teacher;
}

TEST_P(HeadSemantics, DivergenceFromEitherTeacher) {
  const Results want = {{"loss", {0.143841}}, {"grad_linear_weight", {-0.25, 0.25}}};
  expect(
      kDivergence,
      student(1, {{"teacher_input", rows({{1, 2}})}, {"teacher_weight", rows({{2, 0}, {0, 1}})}}),
      {}, want);
  // Renormalised, and with an entry that counts for nothing.
  expect(kDivergence,
         student(1, {{"teacher_logprobs", rows({{-3, -kInf, -3}})},
                     {"teacher_indices", indices({{1, 1, 0}})}}),
         {}, want);
}

TEST_P(HeadSemantics, TemperatureDividesBothSidesAndNothingElse) {
  expect(kDivergence,
         student(2, {{"teacher_logprobs", in_f32(rows({{0, -2 * std::log(3.0)}}))},
                     {"teacher_indices", indices({{0, 1}})}}),
         {{"temperature", 2}}, {{"loss", {0.5493061}}, {"grad_linear_weight", {-0.25, 0.25}}});
}

TEST_P(HeadSemantics, RepeatedIndicesAreSeparateTerms) {
  expect(kDivergence,
         student(1, {{"teacher_logprobs", rows({{0, 0}})}, {"teacher_indices", indices({{1, 1}})}}),
         {}, {{"loss", {-0.4054651}}, {"grad_linear_weight", {0.25, -0.25}}});
}

TEST_P(HeadSemantics, AMaskedTokenMayHoldAnything) {
  expect(kDivergence,
         {{"input", column({kNan, 1})},
          {"linear_weight", column({0, 0})},
          {"teacher_logprobs", rows({{kNan}, {-1}})},
          {"teacher_indices", indices({{-7}, {1}})},
          {"mask", labels({0, 1}, DType::kBool)}},
         {}, {{"loss", {0.6931472}}, {"grad_input", {0, 0}}, {"grad_linear_weight", {0.5, -0.5}}});
}

}  // namespace
}  // namespace oar::test
