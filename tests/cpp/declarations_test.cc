// The declarations agree with each other, and with the C API.
#include <oarlock/oarlock.h>

#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "ops/shards.h"
#include "support.h"

namespace oar::test {
namespace {

TEST(Declarations, NamesAreUniqueAndFit) {
  std::set<std::string> ops;
  for (const OpDecl& op : all_ops()) {
    EXPECT_TRUE(ops.insert(op.name).second) << op.name;
    EXPECT_EQ(&all_ops()[op.index], &op);
    EXPECT_LE(op.operand_count(), kMaxOperands);
    EXPECT_FALSE(op.inputs[op.primary].optional) << op.name;
    for (int i = 0; i < op.operand_count(); ++i) {
      EXPECT_EQ(op.find_operand(op.operand(i).name), i) << op.name;
    }
  }
}

TEST(Declarations, OptionFieldsCoverTheirStruct) {
  for (const OpDecl& op : all_ops()) {
    size_t offset = sizeof(size_t);
    for (const OptionDecl& field : op.options.fields()) {
      EXPECT_EQ(field.offset, offset) << op.name << ": " << field.name;
      offset += 8;
    }
    if (op.options.fields().empty()) continue;
    EXPECT_EQ(op.options.defaults().get<size_t>(0), offset) << op.name;
  }
}

TEST(Declarations, GradientsLinkToTheirForwardOp) {
  using Kind = GradientLink::Kind;
  for (const OpDecl& op : all_ops()) {
    SCOPED_TRACE(op.name);
    if (shards::is_shard_op(op)) continue;  // test_shards.py ties these to each other
    const OpDecl& forward = conformance::forward_of(op);
    if (&forward == &op) {
      if (op.name == "top_k" || op.name == "sample") continue;  // they have no gradient op
      if (op.name == "scale_gradient") continue;                // nor has this
      EXPECT_EQ(&conformance::forward_of(find_op(op.gradient)), &op);
      continue;
    }
    EXPECT_TRUE(op.options.defaults().bytes == forward.options.defaults().bytes);
    const std::vector<GradientLink>& links = op.links;
    ASSERT_EQ(std::ssize(links), op.operand_count());
    EXPECT_EQ(links[0].kind, Kind::kUpstream);
    EXPECT_EQ(links[op.input_count()].forward_operand, forward.primary);
    for (int i = 0; i < op.operand_count(); ++i) {
      const bool of_input = links[i].forward_operand < forward.input_count();
      if (links[i].kind == Kind::kGradient) {
        EXPECT_TRUE(of_input);
        continue;
      }
      EXPECT_TRUE(links[i].kind == Kind::kSaved || !of_input);
      EXPECT_EQ(op.operand(i).extent, forward.operand(links[i].forward_operand).extent);
    }
  }
}

Dims output_shape(const OpDecl& op, const Dims& sizes, const void* options) {
  static const float kNeverRead = 0;
  const oar_tensor x = oar_host_tensor(&kNeverRead, OAR_F32, sizes.size(), sizes.data());
  return Arguments(op, std::array{&x}, options).expected_shape(1);
}

TEST(Declarations, AShapeFunctionGivesShapesThatNoExtentDoes) {
  struct TopOptions {
    size_t struct_size = sizeof(TopOptions);
    int64_t k = 1;
  };
  OpDecl op = {.name = "top",
               .inputs = {{"x", Extent::kFull, TypeRule::kFloat}},
               .outputs = {{"values", Extent::kCustom}},
               .options = {TopOptions{}, {{"k", OptionDecl::Kind::kInteger, sizeof(size_t)}}}};
  EXPECT_THROW(output_shape(op, {4, 9}, nullptr), Error);

  op.shape = [](const Signature& call, int /*operand*/, SymbolicShape& shape) {
    for (int d = 0; d + 1 < call.rank(0); ++d) shape.push_back(SymbolicSize::of(0, d));
    shape.push_back(SymbolicSize::fixed(call.options<TopOptions>().k));
  };
  const TopOptions three = {.k = 3};
  EXPECT_EQ(output_shape(op, {2, 4, 9}, &three), (Dims{2, 4, 3}));

  // A loss for each sequence of [time, sequences, classes].
  op.shape = [](const Signature& /*call*/, int /*operand*/, SymbolicShape& shape) {
    shape.push_back(SymbolicSize::of(0, 1));
  };
  EXPECT_EQ(output_shape(op, {50, 4, 9}, nullptr), Dims{4});
}

using Entry = std::function<oar_status(const oar_context*, const Problem&)>;

// Passes the operands in their declared order, and then the options.
template <class... Parameters>
Entry entry(oar_status (*function)(const oar_context*, Parameters...)) {
  return [function](const oar_context* context, const Problem& problem) {
    std::vector<const void*> values;
    for (const oar_tensor* view : views_of(problem.operands)) values.push_back(view);
    if (!problem.op.options.fields().empty()) values.push_back(&problem.options);
    EXPECT_EQ(values.size(), sizeof...(Parameters));
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return function(context, static_cast<Parameters>(values.at(kIndex))...);
    }
    (std::index_sequence_for<Parameters...>());
  };
}

#define ENTRY(name) \
  { #name, entry(oar_##name) }
#define SECOND(name) \
  { #name, entry(oar_##name##_v2) }
#define PAIR(name) ENTRY(name), ENTRY(name##_grad)

TEST(Declarations, EachCEntryPointReachesItsOp) {
  const std::map<std::string, Entry> entries = {PAIR(relu),
                                                PAIR(tanh),
                                                PAIR(sigmoid),
                                                PAIR(silu),
                                                PAIR(gelu),
                                                PAIR(relu6),
                                                PAIR(leaky_relu),
                                                PAIR(elu),
                                                PAIR(celu),
                                                PAIR(selu),
                                                PAIR(softplus),
                                                PAIR(softsign),
                                                PAIR(mish),
                                                PAIR(logsigmoid),
                                                PAIR(hardtanh),
                                                PAIR(hardsigmoid),
                                                PAIR(hardswish),
                                                PAIR(hardshrink),
                                                PAIR(softshrink),
                                                PAIR(tanhshrink),
                                                PAIR(threshold),
                                                PAIR(softmin),
                                                PAIR(prelu),
                                                PAIR(glu),
                                                PAIR(swiglu),
                                                PAIR(geglu),
                                                PAIR(softmax),
                                                PAIR(log_softmax),
                                                PAIR(logsumexp),
                                                PAIR(cross_entropy),
                                                ENTRY(cross_entropy_grad_from_softmax),
                                                PAIR(binary_cross_entropy),
                                                PAIR(binary_cross_entropy_with_logits),
                                                PAIR(hinge_loss),
                                                PAIR(mse_loss),
                                                PAIR(l1_loss),
                                                PAIR(smooth_l1_loss),
                                                PAIR(huber_loss),
                                                PAIR(soft_margin_loss),
                                                PAIR(hinge_embedding_loss),
                                                PAIR(margin_ranking_loss),
                                                PAIR(kl_div),
                                                PAIR(poisson_nll_loss),
                                                PAIR(gaussian_nll_loss),
                                                PAIR(nll_loss),
                                                PAIR(multi_margin_loss),
                                                PAIR(multilabel_soft_margin_loss),
                                                PAIR(ctc_loss),
                                                PAIR(ctc_loss_with_logits),
                                                PAIR(cosine_embedding_loss),
                                                PAIR(triplet_margin_loss),
                                                PAIR(multilabel_margin_loss),
                                                PAIR(sigmoid_focal_loss),
                                                PAIR(log_loss),
                                                PAIR(linear_cross_entropy),
                                                PAIR(token_scores),
                                                ENTRY(shard_stats),
                                                ENTRY(merge_shard_stats),
                                                ENTRY(shard_backward),
                                                ENTRY(top_k),
                                                ENTRY(sample),
                                                ENTRY(scale_gradient),
                                                PAIR(token_statistics),
                                                SECOND(linear_kl_div),
                                                SECOND(linear_kl_div_grad)};
  oar_context context = OAR_CONTEXT_INIT;
  context.device = "reference";
  for (const OpDecl& op : all_ops()) {
    ASSERT_TRUE(entries.contains(op.name)) << op.name;
    for (uint64_t seed = 0; seed < 30; ++seed) {
      const Case spec = {.shape = {3, 4}, .axis = static_cast<int>(seed % 2), .seed = seed};
      const Problem direct = draw(op, DType::kF32, spec);
      const Problem through_c = draw(op, DType::kF32, spec);
      direct.run_reference(builtin_registry());
      ASSERT_EQ(entries.at(op.name)(&context, through_c), OAR_OK) << oar_last_error();
      ASSERT_TRUE(same_results(direct, through_c));
    }
  }
}

TEST(Declarations, AnOpThatGainedOperandsKeepsItsFirstFunctionAndStruct) {
  const std::array<int64_t, 2> shape = {2, 1};
  const std::array<float, 4> values = {0, 0, 1, -1};
  const float one = 1;
  std::array<float, 3> results = {};
  const oar_tensor input = oar_host_tensor(&one, OAR_F32, 1, &shape[1]);
  const oar_tensor weight = oar_host_tensor(values.data(), OAR_F32, 2, shape.data());
  const oar_tensor teacher = oar_host_tensor(&values[2], OAR_F32, 2, shape.data());
  const oar_tensor loss = oar_host_tensor(results.data(), OAR_F32, 0, nullptr);
  const oar_tensor gradient = oar_host_tensor(&results[1], OAR_F32, 2, shape.data());
  oar_context context = OAR_CONTEXT_INIT;
  context.device = "reference";
  // What follows the released fields must not be read.
  oar_linear_kl_div_options options = OAR_LINEAR_KL_DIV_OPTIONS_INIT;
  options.struct_size = offsetof(oar_linear_kl_div_options, scratch_bytes) + sizeof(int64_t);
  options.temperature = 2;
  options.beta = 1;
  const double q = 1 / (1 + std::exp(-1.0));
  ASSERT_EQ(oar_linear_kl_div(&context, &input, &weight, &input, &teacher, nullptr, nullptr,
                              nullptr, &loss, nullptr, &gradient, &options),
            OAR_OK);
  EXPECT_NEAR(results[0], q * std::log(2 * q) + (1 - q) * std::log(2 - 2 * q), 1e-6);
  EXPECT_NEAR(results[1], (0.5 - q) / 2, 1e-6);
  results[0] = 3;
  ASSERT_EQ(oar_linear_kl_div_grad(&context, &loss, &input, &weight, &input, &teacher, nullptr,
                                   nullptr, nullptr, nullptr, &gradient, &options),
            OAR_OK);
  EXPECT_NEAR(results[1], 3 * (0.5 - q) / 2, 1e-6);
}

}  // namespace
}  // namespace oar::test
