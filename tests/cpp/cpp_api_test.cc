#include <oarlock/oarlock.hpp>

#include <map>

#include "support.h"

namespace oar::test {
namespace {

using oarlock::ConstTensor;
using oarlock::Context;

// A problem's operands and options by name, as the C++ API takes them.
struct Named {
  oarlock::Tensor operator()(std::string_view name) const {
    const auto& buffer = problem.operands.at(problem.op.find_operand(name));
    return buffer ? oarlock::Tensor(*buffer->view()) : oarlock::Tensor();
  }
  template <class T>
  T option(std::string_view name) const {
    const size_t offset =
        std::ranges::find(problem.op.options.fields(), name, &OptionDecl::name)->offset;
    using Stored = std::conditional_t<std::is_same_v<T, double>, double, int64_t>;
    return static_cast<T>(problem.options.get<Stored>(offset));
  }

  int64_t axis() const { return option<int64_t>("axis"); }
  oarlock::Reduction reduction() const { return option<oarlock::Reduction>("reduction"); }
  oarlock::CtcLossOptions ctc() const {
    return {option<int64_t>("blank"), reduction(), option<bool>("zero_infinity")};
  }
  oarlock::GeluOptions gelu() const { return {option<oarlock::GeluForm>("approximate")}; }
  oarlock::SoftmaxOptions softmax(const ConstTensor& mask = {}) const {
    return {.axis = axis(),
            .scale = option<double>("scale"),
            .masked_rows = option<oarlock::MaskedRows>("masked_rows"),
            .mask = mask};
  }
  oarlock::LogsumexpOptions logsumexp() const {
    return {.axis = axis(), .keepdims = option<bool>("keepdims")};
  }
  oarlock::CrossEntropyOptions cross_entropy() const {
    return {.axis = axis(),
            .ignore_index = option<int64_t>("ignore_index"),
            .reduction = reduction(),
            .label_smoothing = option<double>("label_smoothing"),
            .logit_scale = option<double>("logit_scale"),
            .softcap = option<double>("softcap"),
            .z_loss = option<double>("z_loss"),
            .divisor = option<double>("divisor"),
            .weight = (*this)("weight"),
            .divisor_tensor = (*this)("divisor")};
  }
  oarlock::BinaryCrossEntropyOptions binary() const {
    return {.reduction = reduction(), .weight = (*this)("weight")};
  }
  oarlock::BinaryCrossEntropyWithLogitsOptions with_logits() const {
    return {.reduction = reduction(),
            .ignore_value = option<double>("ignore_value"),
            .weight = (*this)("weight"),
            .pos_weight = (*this)("pos_weight")};
  }
  oarlock::LinearCrossEntropyOptions linear_cross_entropy() const {
    return {.ignore_index = option<int64_t>("ignore_index"),
            .reduction = reduction(),
            .label_smoothing = option<double>("label_smoothing"),
            .logit_scale = option<double>("logit_scale"),
            .softcap = option<double>("softcap"),
            .z_loss = option<double>("z_loss"),
            .divisor = option<double>("divisor"),
            .scratch_bytes = option<int64_t>("scratch_bytes"),
            .linear_bias = (*this)("linear_bias"),
            .weight = (*this)("weight"),
            .divisor_tensor = (*this)("divisor")};
  }
  oarlock::TokenScoresOptions token_scores() const {
    return {.ignore_index = option<int64_t>("ignore_index"),
            .logit_scale = option<double>("logit_scale"),
            .softcap = option<double>("softcap"),
            .scratch_bytes = option<int64_t>("scratch_bytes"),
            .linear_bias = (*this)("linear_bias")};
  }
  oarlock::LinearKlDivOptions linear_kl_div() const {
    return {.temperature = option<double>("temperature"),
            .reduction = reduction(),
            .scratch_bytes = option<int64_t>("scratch_bytes"),
            .teacher_input = (*this)("teacher_input"),
            .teacher_weight = (*this)("teacher_weight"),
            .teacher_logprobs = (*this)("teacher_logprobs"),
            .teacher_indices = (*this)("teacher_indices"),
            .mask = (*this)("mask"),
            .linear_bias = (*this)("linear_bias"),
            .teacher_bias = (*this)("teacher_bias"),
            .beta = option<double>("beta"),
            .logit_scale = option<double>("logit_scale"),
            .softcap = option<double>("softcap"),
            .teacher_logit_scale = option<double>("teacher_logit_scale"),
            .teacher_softcap = option<double>("teacher_softcap")};
  }
  oarlock::TokenStatisticsOptions token_statistics() const {
    return {.ignore_index = option<int64_t>("ignore_index"),
            .logit_scale = option<double>("logit_scale"),
            .softcap = option<double>("softcap"),
            .scratch_bytes = option<int64_t>("scratch_bytes"),
            .linear_bias = (*this)("linear_bias"),
            .candidates = (*this)("candidates"),
            .support = (*this)("support")};
  }
  oarlock::ShardOptions shard() const {
    return {.axis = axis(),
            .first_class = option<int64_t>("first_class"),
            .total_classes = option<int64_t>("total_classes"),
            .ignore_index = option<int64_t>("ignore_index"),
            .label_smoothing = option<double>("label_smoothing"),
            .logit_scale = option<double>("logit_scale"),
            .softcap = option<double>("softcap"),
            .z_loss = option<double>("z_loss"),
            .scores = option<bool>("scores"),
            .weight = (*this)("weight")};
  }
  oarlock::MergeShardStatsOptions merge() const {
    return {.axis = axis(),
            .ignore_index = option<int64_t>("ignore_index"),
            .z_loss = option<double>("z_loss"),
            .scores = option<bool>("scores"),
            .target = (*this)("target")};
  }

  const Problem& problem;
};

#define CALL(name, ...)                                                                   \
  {                                                                                       \
#name, [](Context & context, const Named& t) { oarlock::name(context, __VA_ARGS__); } \
  }

// An activation whose gradient is taken from x, with any options after its tensors.
#define ACTIVATION(name, ...)                            \
  CALL(name, t("x"), t("y") __VA_OPT__(, ) __VA_ARGS__), \
      CALL(name##_grad, t("upstream"), t("x"), t("grad_x") __VA_OPT__(, ) __VA_ARGS__)
#define NUMBER(field) .field = t.option<double>(#field)
#define FLAG(field) .field = t.option<bool>(#field)
#define TENSOR(field) .field = t(#field)
#define REDUCTION .reduction = t.reduction()

// A loss of x and a target, with the fields of its options. Both have gradients, or x alone.
#define LOSS(name, ...)                                                                 \
  CALL(name, t("x"), t("target"), t("loss"), {__VA_ARGS__}, t("grad_x")),               \
      CALL(name##_grad, t("upstream"), t("x"), t("target"), t("grad_x"), {__VA_ARGS__}, \
           t("grad_target"))
#define CTC(name, scores)                                                                          \
  CALL(name, t(scores), t("targets"), t("input_lengths"), t("target_lengths"), t("loss"), t.ctc(), \
       t("grad_" scores)),                                                                         \
      CALL(name##_grad, t("upstream"), t(scores), t("targets"), t("input_lengths"),                \
           t("target_lengths"), t("grad_" scores), t.ctc())
#define LOSS_OF_LABELS(name, ...)                                         \
  CALL(name, t("x"), t("target"), t("loss"), {__VA_ARGS__}, t("grad_x")), \
      CALL(name##_grad, t("upstream"), t("x"), t("target"), t("grad_x"), {__VA_ARGS__})

TEST(CppApi, EachFunctionReachesItsOp) {
  const std::map<std::string, void (*)(Context&, const Named&)> calls = {
      CALL(relu, t("x"), t("y")),
      CALL(relu_grad, t("upstream"), t("y"), t("grad_x")),
      CALL(tanh, t("x"), t("y")),
      CALL(tanh_grad, t("upstream"), t("y"), t("grad_x")),
      CALL(sigmoid, t("x"), t("y")),
      CALL(sigmoid_grad, t("upstream"), t("y"), t("grad_x")),
      CALL(silu, t("x"), t("y")),
      CALL(silu_grad, t("upstream"), t("x"), t("grad_x")),
      CALL(gelu, t("x"), t("y"), t.gelu()),
      CALL(gelu_grad, t("upstream"), t("x"), t("grad_x"), t.gelu()),
      ACTIVATION(relu6),
      ACTIVATION(leaky_relu, {NUMBER(negative_slope)}),
      ACTIVATION(elu, {NUMBER(alpha)}),
      ACTIVATION(celu, {NUMBER(alpha)}),
      ACTIVATION(selu, {NUMBER(alpha), NUMBER(gamma)}),
      ACTIVATION(softplus, {NUMBER(beta), NUMBER(threshold)}),
      ACTIVATION(softsign),
      ACTIVATION(mish),
      ACTIVATION(logsigmoid),
      ACTIVATION(hardtanh, {NUMBER(min_val), NUMBER(max_val)}),
      ACTIVATION(hardsigmoid, {NUMBER(alpha), NUMBER(beta)}),
      ACTIVATION(hardswish),
      ACTIVATION(hardshrink, {NUMBER(lambd)}),
      ACTIVATION(softshrink, {NUMBER(lambd), NUMBER(bias)}),
      ACTIVATION(tanhshrink),
      ACTIVATION(threshold, {NUMBER(threshold), NUMBER(value)}),
      ACTIVATION(glu, {t.axis()}),
      CALL(softmin, t("x"), t("y"), {t.axis()}),
      CALL(softmin_grad, t("upstream"), t("y"), t("grad_x"), {t.axis()}),
      CALL(prelu, t("x"), t("weight"), t("y")),
      CALL(prelu_grad, t("upstream"), t("x"), t("weight"), t("grad_x"), t("grad_weight")),
      CALL(scale_gradient, t("x"), t("upstream"), t("y"), t("mask")),
      CALL(swiglu, t("gate"), t("up"), t("y")),
      CALL(swiglu_grad, t("upstream"), t("gate"), t("up"), t("grad_gate"), t("grad_up")),
      CALL(geglu, t("gate"), t("up"), t("y"), t.gelu()),
      CALL(geglu_grad, t("upstream"), t("gate"), t("up"), t("grad_gate"), t("grad_up"), t.gelu()),
      CALL(softmax, t("x"), t("y"), t.softmax(t("mask"))),
      CALL(softmax_grad, t("upstream"), t("y"), t("grad_x"), t.softmax(), t("grad_mask")),
      CALL(log_softmax, t("x"), t("y"), {t.axis()}),
      CALL(log_softmax_grad, t("upstream"), t("y"), t("grad_x"), {t.axis()}),
      CALL(logsumexp, t("x"), t("y"), t.logsumexp()),
      CALL(logsumexp_grad, t("upstream"), t("x"), t("grad_x"), t.logsumexp()),
      CALL(cross_entropy, t("logits"), t("target"), t("loss"), t.cross_entropy(),
           {.softmax = t("softmax"), .stats = t("stats"), .grad_logits = t("grad_logits")}),
      CALL(cross_entropy_grad, t("upstream"), t("logits"), t("target"), t("grad_logits"),
           t.cross_entropy(), t("stats"), t("softmax_upstream"), t("grad_target")),
      CALL(cross_entropy_grad_from_softmax, t("upstream"), t("softmax"), t("target"),
           t("grad_logits"), t.cross_entropy(), t("stats"), t("softmax_upstream")),
      CALL(binary_cross_entropy, t("x"), t("target"), t("loss"), t.binary(), t("grad_x")),
      CALL(binary_cross_entropy_grad, t("upstream"), t("x"), t("target"), t("grad_x"), t.binary(),
           t("grad_target")),
      CALL(binary_cross_entropy_with_logits, t("x"), t("target"), t("loss"), t.with_logits(),
           t("grad_x")),
      CALL(binary_cross_entropy_with_logits_grad, t("upstream"), t("x"), t("target"), t("grad_x"),
           t.with_logits(), t("grad_target")),
      CALL(hinge_loss, t("x"), t("target"), t("loss"), {t.reduction()}, t("grad_x")),
      CALL(hinge_loss_grad, t("upstream"), t("x"), t("target"), t("grad_x"), {t.reduction()}),
      LOSS(mse_loss, REDUCTION, TENSOR(weight)),
      LOSS(l1_loss, REDUCTION, TENSOR(weight)),
      LOSS(smooth_l1_loss, REDUCTION, NUMBER(beta)),
      LOSS(huber_loss, REDUCTION, NUMBER(delta), TENSOR(weight)),
      LOSS(soft_margin_loss, REDUCTION),
      LOSS(kl_div, REDUCTION, FLAG(log_target)),
      LOSS(poisson_nll_loss, REDUCTION, FLAG(log_input), FLAG(full), NUMBER(eps)),
      LOSS(sigmoid_focal_loss, REDUCTION, NUMBER(alpha), NUMBER(gamma), TENSOR(normalizer)),
      LOSS(log_loss, REDUCTION, NUMBER(epsilon)),
      LOSS(multilabel_soft_margin_loss, .axis = t.axis(), REDUCTION, TENSOR(weight)),
      LOSS_OF_LABELS(hinge_embedding_loss, REDUCTION, NUMBER(margin)),
      LOSS_OF_LABELS(nll_loss, .axis = t.axis(), .ignore_index = t.option<int64_t>("ignore_index"),
                     REDUCTION, NUMBER(divisor), TENSOR(weight), .divisor_tensor = t("divisor")),
      LOSS_OF_LABELS(multi_margin_loss, .axis = t.axis(), REDUCTION, .p = t.option<int64_t>("p"),
                     NUMBER(margin), TENSOR(weight)),
      LOSS_OF_LABELS(multilabel_margin_loss, .axis = t.axis(), REDUCTION),
      CALL(cosine_embedding_loss, t("x"), t("other"), t("target"), t("loss"),
           {.axis = t.axis(), REDUCTION, NUMBER(margin), NUMBER(eps)}, t("grad_x"),
           t("grad_other")),
      CALL(cosine_embedding_loss_grad, t("upstream"), t("x"), t("other"), t("target"), t("grad_x"),
           {.axis = t.axis(), REDUCTION, NUMBER(margin), NUMBER(eps)}, t("grad_other")),
      CALL(triplet_margin_loss, t("anchor"), t("positive"), t("negative"), t("loss"),
           {.axis = t.axis(), REDUCTION, NUMBER(margin), NUMBER(p), NUMBER(eps), FLAG(swap)},
           t("grad_anchor"), t("grad_positive"), t("grad_negative")),
      CALL(triplet_margin_loss_grad, t("upstream"), t("anchor"), t("positive"), t("negative"),
           t("grad_anchor"),
           {.axis = t.axis(), REDUCTION, NUMBER(margin), NUMBER(p), NUMBER(eps), FLAG(swap)},
           t("grad_positive"), t("grad_negative")),
      CALL(margin_ranking_loss, t("x"), t("other"), t("target"), t("loss"),
           {REDUCTION, NUMBER(margin)}, t("grad_x"), t("grad_other")),
      CALL(margin_ranking_loss_grad, t("upstream"), t("x"), t("other"), t("target"), t("grad_x"),
           {REDUCTION, NUMBER(margin)}, t("grad_other"), t("grad_target")),
      CALL(gaussian_nll_loss, t("x"), t("target"), t("var"), t("loss"),
           {REDUCTION, FLAG(full), NUMBER(eps)}, t("grad_x"), t("grad_var")),
      CALL(gaussian_nll_loss_grad, t("upstream"), t("x"), t("target"), t("var"), t("grad_x"),
           {REDUCTION, FLAG(full), NUMBER(eps)}, t("grad_var"), t("grad_target")),
      CALL(linear_cross_entropy, t("input"), t("linear_weight"), t("target"), t("loss"),
           t.linear_cross_entropy(),
           {t("stats"), t("grad_input"), t("grad_linear_weight"), t("grad_linear_bias")}),
      CALL(linear_cross_entropy_grad, t("upstream"), t("input"), t("linear_weight"), t("target"),
           t("grad_input"), t("grad_linear_weight"), t.linear_cross_entropy(), t("stats"),
           t("grad_linear_bias")),
      CALL(token_scores, t("input"), t("linear_weight"), t("target"), t("logprob"),
           t.token_scores(), {t("entropy"), t("argmax"), t("stats")}),
      CALL(token_scores_grad, t("upstream"), t("input"), t("linear_weight"), t("target"),
           t("grad_input"), t("grad_linear_weight"), t.token_scores(), t("stats"),
           t("entropy_upstream"), t("grad_linear_bias")),
      CALL(token_statistics, t("input"), t("linear_weight"), t("target"), t("logprob"),
           t.token_statistics(),
           {t("entropy"), t("argmax"), t("mean_logit"), t("log_sum_sq_probs"),
            t("candidate_logprobs"), t("stats")}),
      CALL(token_statistics_grad, t("upstream"), t("input"), t("linear_weight"), t("target"),
           t("grad_input"), t("grad_linear_weight"), t.token_statistics(), t("stats"),
           t("entropy_upstream"), t("mean_logit_upstream"), t("log_sum_sq_probs_upstream"),
           t("candidate_logprobs_upstream"), t("grad_linear_bias")),
      CTC(ctc_loss, "log_probs"),
      CTC(ctc_loss_with_logits, "logits"),
      CALL(shard_stats, t("logits"), t("target"), t("stats"), t.shard()),
      CALL(top_k, t("x"), t("values"), t("indices"), {t.option<int64_t>("k"), t.axis()}),
      CALL(sample, t("logits"), t("indices"),
           {NUMBER(temperature), .top_k = t.option<int64_t>("top_k"), NUMBER(top_p), NUMBER(min_p),
            .seed = t.option<int64_t>("seed"), .axis = t.axis(), .seed_tensor = t("seed")}),
      CALL(merge_shard_stats, t("shards"), t("stats"), t.merge(), t("loss")),
      CALL(shard_backward, t("upstream"), t("logits"), t("target"), t("stats"), t("grad_logits"),
           t.shard(), t("entropy_upstream")),
      CALL(linear_kl_div, t("input"), t("linear_weight"), t("loss"), t.linear_kl_div(),
           {t("grad_input"), t("grad_linear_weight"), t("grad_linear_bias"), t("entropy")}),
      CALL(linear_kl_div_grad, t("upstream"), t("input"), t("linear_weight"), t("grad_input"),
           t("grad_linear_weight"), t.linear_kl_div(), t("entropy_upstream"),
           t("grad_linear_bias"))};
  Context context({.device = "reference"});
  for (const OpDecl& op : all_ops()) {
    ASSERT_TRUE(calls.contains(op.name)) << op.name;
    for (uint64_t seed = 0; seed < 30; ++seed) {
      const Case spec = {
          .shape = {3, 4}, .axis = static_cast<int>(seed % 2), .layout = {}, .seed = seed};
      const Problem direct = draw(op, DType::kF32, spec);
      const Problem through_cpp = draw(op, DType::kF32, spec);
      direct.run_reference(builtin_registry());
      calls.at(op.name)(context, {through_cpp});
      ASSERT_TRUE(same_results(direct, through_cpp));
    }
  }
}

template <class Options>
bool has_defaults_of(std::string_view op) {
  const auto c = oarlock::detail::to_c(Options{});
  return std::memcmp(&c, find_op(op).options.defaults().bytes.data(), c.struct_size) == 0;
}

TEST(CppApi, DefaultsAreThoseOfC) {
  EXPECT_TRUE(has_defaults_of<oarlock::GeluOptions>("gelu"));
  EXPECT_TRUE(has_defaults_of<oarlock::LeakyReluOptions>("leaky_relu"));
  EXPECT_TRUE(has_defaults_of<oarlock::EluOptions>("elu"));
  EXPECT_TRUE(has_defaults_of<oarlock::CtcLossOptions>("ctc_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::TopKOptions>("top_k"));
  EXPECT_TRUE(has_defaults_of<oarlock::SampleOptions>("sample"));
  EXPECT_TRUE(has_defaults_of<oarlock::CeluOptions>("celu"));
  EXPECT_TRUE(has_defaults_of<oarlock::SeluOptions>("selu"));
  EXPECT_TRUE(has_defaults_of<oarlock::SoftplusOptions>("softplus"));
  EXPECT_TRUE(has_defaults_of<oarlock::HardtanhOptions>("hardtanh"));
  EXPECT_TRUE(has_defaults_of<oarlock::HardsigmoidOptions>("hardsigmoid"));
  EXPECT_TRUE(has_defaults_of<oarlock::HardshrinkOptions>("hardshrink"));
  EXPECT_TRUE(has_defaults_of<oarlock::SoftshrinkOptions>("softshrink"));
  EXPECT_TRUE(has_defaults_of<oarlock::ThresholdOptions>("threshold"));
  EXPECT_TRUE(has_defaults_of<oarlock::GluOptions>("glu"));
  EXPECT_TRUE(has_defaults_of<oarlock::SoftminOptions>("softmin"));
  EXPECT_TRUE(has_defaults_of<oarlock::ShardOptions>("shard_stats"));
  EXPECT_TRUE(has_defaults_of<oarlock::MergeShardStatsOptions>("merge_shard_stats"));
  EXPECT_TRUE(has_defaults_of<oarlock::SoftmaxOptions>("softmax"));
  EXPECT_TRUE(has_defaults_of<oarlock::LogSoftmaxOptions>("log_softmax"));
  EXPECT_TRUE(has_defaults_of<oarlock::LogsumexpOptions>("logsumexp"));
  EXPECT_TRUE(has_defaults_of<oarlock::CrossEntropyOptions>("cross_entropy"));
  EXPECT_TRUE(has_defaults_of<oarlock::BinaryCrossEntropyOptions>("binary_cross_entropy"));
  EXPECT_TRUE(has_defaults_of<oarlock::BinaryCrossEntropyWithLogitsOptions>(
      "binary_cross_entropy_with_logits"));
  EXPECT_TRUE(has_defaults_of<oarlock::LossOptions>("hinge_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::WeightedLossOptions>("mse_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::SmoothL1LossOptions>("smooth_l1_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::HuberLossOptions>("huber_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::HingeEmbeddingLossOptions>("hinge_embedding_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::MarginRankingLossOptions>("margin_ranking_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::KlDivOptions>("kl_div"));
  EXPECT_TRUE(has_defaults_of<oarlock::PoissonNllLossOptions>("poisson_nll_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::GaussianNllLossOptions>("gaussian_nll_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::SigmoidFocalLossOptions>("sigmoid_focal_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::LogLossOptions>("log_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::NllLossOptions>("nll_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::MultiMarginLossOptions>("multi_margin_loss"));
  EXPECT_TRUE(
      has_defaults_of<oarlock::MultilabelSoftMarginLossOptions>("multilabel_soft_margin_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::CosineEmbeddingLossOptions>("cosine_embedding_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::TripletMarginLossOptions>("triplet_margin_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::MultilabelMarginLossOptions>("multilabel_margin_loss"));
  EXPECT_TRUE(has_defaults_of<oarlock::LinearCrossEntropyOptions>("linear_cross_entropy"));
  EXPECT_TRUE(has_defaults_of<oarlock::TokenScoresOptions>("token_scores"));
  EXPECT_TRUE(has_defaults_of<oarlock::TokenStatisticsOptions>("token_statistics"));
  EXPECT_TRUE(has_defaults_of<oarlock::LinearKlDivOptions>("linear_kl_div"));
}

// Nothing const or about to vanish can be written to.
static_assert(std::is_convertible_v<std::vector<float>&, oarlock::Tensor>);
static_assert(std::is_convertible_v<std::span<float>, oarlock::Tensor>);
static_assert(!std::is_convertible_v<const std::vector<float>&, oarlock::Tensor>);
static_assert(!std::is_convertible_v<std::vector<float>, oarlock::Tensor>);
static_assert(!std::is_convertible_v<std::span<const float>, oarlock::Tensor>);
static_assert(!std::is_constructible_v<oarlock::Tensor, const float*, oarlock::Shape>);
static_assert(!std::is_constructible_v<oarlock::Tensor, ConstTensor>);

TEST(CppApi, ViewsOfPointersAndRanges) {
  Context context({.device = "reference"});
  const std::array<float, 4> x = {-1, 2, 3, -4};
  std::vector<float> y(4);
  oarlock::relu(context, x, y);
  EXPECT_EQ(y, (std::vector<float>{0, 2, 3, 0}));
  oarlock::relu(context, {x.data(), {2, 2}, {1, 2}}, {std::span(y), {2, 2}});
  EXPECT_EQ(y, (std::vector<float>{0, 3, 2, 0}));

  float plain[2] = {-1, 1};
  oarlock::relu(context, plain, {plain, {2}});
  EXPECT_EQ(plain[0], 0);

  uint16_t half = 0;
  oarlock::sigmoid(context, {OAR_F16, &half, {}}, {OAR_F16, &half, {}});
  EXPECT_EQ(half, 0x3800);
}

TEST(CppApi, ACopyOfAViewOutlivesTheOriginal) {
  std::vector<double> x = {-1, 2};
  auto original = std::make_unique<oarlock::Tensor>(x, oarlock::Shape{1, 2});
  const oarlock::Tensor copy = *original;
  *original = oarlock::Tensor(x.data(), {7, 7});
  original.reset();
  Context context({.device = "reference"});
  oarlock::relu(context, copy, copy);
  EXPECT_EQ(x, (std::vector<double>{0, 2}));
}

TEST(CppApi, RefusesAViewThatDoesNotFit) {
  std::vector<float> x(6);
  EXPECT_THROW(oarlock::Tensor(x, {2, 4}), oarlock::Error);
  EXPECT_THROW(oarlock::Tensor(x, {int64_t{1} << 62, 4, 6}), oarlock::Error);
  EXPECT_THROW(oarlock::Tensor(x.data(), {2, 3}, {1}), oarlock::Error);
  EXPECT_THROW(oarlock::Tensor(oar_host_tensor(x.data(), OAR_F32, 2, nullptr)), oarlock::Error);
}

TEST(CppApi, TheContextGrowsItsWorkspace) {
  Context context;
  for (const int64_t size : {2, 4, 3}) {
    // Too many dimensions to merge, so the call packs them into the workspace.
    const Case spec = {.shape = {size, 2, 2, 2, 2, size}, .layout = Layout::kSliced};
    const Problem direct = draw(find_op("relu"), DType::kF32, spec);
    const Problem packed = draw(find_op("relu"), DType::kF32, spec);
    const auto views = views_of(packed.operands);
    ASSERT_EQ(oar_relu(nullptr, views[0], views[1]), OAR_WORKSPACE_TOO_SMALL);
    direct.run_reference(builtin_registry());
    oarlock::relu(context, ConstTensor(*views[0]), oarlock::Tensor(*views[1]));
    EXPECT_TRUE(same_results(direct, packed));
  }
}

TEST(CppApi, TheContextsExecutorIsUsed) {
  int calls = 0;
  const oar_executor executor = {sizeof executor, &calls,
                                 [](void* self, int64_t count, oar_task_fn task, void* argument) {
                                   ++*static_cast<int*>(self);
                                   task(0, count, argument);
                                 }};
  Context context({.executor = &executor});
  std::vector<float> x(1 << 20, -1);
  oarlock::relu(context, x, x);
  EXPECT_GT(calls, 0);
  EXPECT_EQ(x.back(), 0);
}

TEST(CppApi, VersionAndThreads) {
  EXPECT_TRUE(oarlock::version().starts_with(std::to_string(OAR_VERSION_MAJOR) + "."));
  oarlock::set_num_threads(3);
  EXPECT_EQ(oarlock::get_num_threads(), 3);
  EXPECT_THROW(oarlock::set_num_threads(-1), oarlock::Error);
  oarlock::set_num_threads(0);
}

}  // namespace
}  // namespace oar::test
