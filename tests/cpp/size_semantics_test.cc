// Known answers where the size or the layout is the point.
#include "conformance/runner/trial.h"
#include "semantics.h"
#include "system.h"

namespace oar::test {
namespace {

class SizeSemantics : public testing::TestWithParam<Device> {
 protected:
  static double mean_loss(const oar_tensor& logits, const Buffer& target, int64_t axis = -1) {
    oar_cross_entropy_options options = OAR_CROSS_ENTROPY_OPTIONS_INIT;
    options.axis = axis;
    Arguments arguments(find_op("cross_entropy"),
                        std::vector<const oar_tensor*>{&logits, target.view(), nullptr, nullptr},
                        &options);
    const Buffer loss(arguments.primary().dtype, {});
    arguments.bind_outputs(std::vector<const oar_tensor*>{loss.view(), nullptr, nullptr, nullptr});
    run(GetParam(), arguments);
    return loss.get(0);
  }
};

INSTANTIATE_TEST_SUITE_P(On, SizeSemantics, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(SizeSemantics, HalfOverflow) {
  Buffer logits(DType::kF16, {2, 4, 256, 256});
  Buffer target(DType::kI64, {2, 256, 256});
  logits.assign(List(logits.size(), 0));
  target.assign(List(target.size(), 0));
  EXPECT_NEAR(mean_loss(*logits.view(), target, 1), 1.386294, 0x1p-10);
}

// A kernel that visited each of these rows would never return.
TEST_P(SizeSemantics, LossesOfAnyNumberOfEmptyRows) {
  const auto loss = [](std::string_view name, const Dims& shape, int64_t reduction) {
    const OpDecl& op = find_op(name);
    Problem problem = {op, op.options.defaults(), conformance::Operands(op.operand_count())};
    const auto field = std::ranges::find(op.options.fields(), "reduction", &OptionDecl::name);
    problem.options.set(field->offset, reduction);
    problem.operands[0] = problem.operands[1] = std::make_shared<Buffer>(DType::kF32, shape);
    problem.operands[op.input_count()] = std::make_shared<Buffer>(DType::kF32, Dims());
    run(GetParam(), problem.bind());
    return problem.operands[op.input_count()]->get(0);
  };
  constexpr int64_t kMany = int64_t{1} << 50;
  EXPECT_EQ(loss("cross_entropy", {kMany, 0}, OAR_REDUCTION_MEAN), 0);
  EXPECT_TRUE(std::isnan(loss("multilabel_soft_margin_loss", {kMany, 0}, OAR_REDUCTION_MEAN)));
  EXPECT_TRUE(std::isnan(loss("mse_loss", {kMany, 0}, OAR_REDUCTION_MEAN)));
  for (const char* name : {"cross_entropy", "multilabel_soft_margin_loss", "mse_loss"}) {
    EXPECT_EQ(loss(name, {0, kMany}, OAR_REDUCTION_SUM), 0) << name;
    EXPECT_TRUE(std::isnan(loss(name, {0, kMany}, OAR_REDUCTION_MEAN))) << name;
  }
}

TEST_P(SizeSemantics, EverySecondEntry) {
  const std::vector<float> memory = {0, 9, 1, 9, 2, 9};
  const int64_t size = 3;
  const int64_t stride = 2;
  oar_tensor logits = oar_host_tensor(memory.data(), OAR_F32, 1, &size);
  logits.strides = &stride;
  Buffer target(DType::kI64, {});
  target.set(0, 2);
  EXPECT_NEAR(mean_loss(logits, target), 0.407606, 4e-6);
}

// As in an image's mask that is viewed as bool.
TEST_P(SizeSemantics, AnyByteButZeroIsTrue) {
  const OpDecl& op = find_op("hinge_loss");
  for (const Layout layout : {Layout::kDense, Layout::kStrided}) {
    const auto buffer = [&](DType dtype) {
      return std::make_shared<Buffer>(dtype, Dims{40}, layout);
    };
    Problem problem = {op, op.options.defaults(), conformance::Operands(op.operand_count())};
    const auto x = problem.operands[0] = buffer(DType::kF32);
    const auto target = problem.operands[1] = buffer(DType::kBool);
    const auto loss = problem.operands[op.input_count()] =
        std::make_shared<Buffer>(DType::kF32, Dims{});
    x->assign(List(40, 0.5));
    for (int i = 0; i < 40; ++i)
      *target->tensor().element(i) = std::byte(std::array{0, 1, 2, 255}[i % 4]);
    run(GetParam(), problem);
    EXPECT_EQ(loss->get(0), (1.5 + 3 * 0.5) / 4);
  }
}

TEST_P(SizeSemantics, OffsetsBeyond32Bits) {
  if (!builtin_registry().device_named(GetParam().name).is_host()) {
    GTEST_SKIP() << "a copy of the mapping would not be sparse";
  }
  constexpr int64_t kFar = (int64_t{1} << 31) + 8;
  constexpr size_t kBytes = (kFar + 3) * sizeof(float);
  const SparseMemory memory(kBytes);
  auto* x = reinterpret_cast<float*>(memory.data());
  std::ranges::copy(List{0, 1, 2}, x);
  std::ranges::copy(List{2, -1, -3}, x + kFar);
  const Dims shape = {2, 3};
  const Dims strides = {kFar, 1};
  oar_tensor far = oar_host_tensor(x, OAR_F32, 2, shape.data());
  far.strides = strides.data();

  Buffer per_row(DType::kI64, {2});
  per_row.assign(List{2, 0});
  EXPECT_NEAR(mean_loss(far, per_row), 0.2312956, 2e-6);
  Buffer per_column(DType::kI64, {3});
  per_column.assign(List{1, 0, 0});
  EXPECT_NEAR(mean_loss(far, per_column, 0), 0.08685712, 1e-6);

  const std::vector<const oar_tensor*> in_place = {&far};
  Arguments relu(find_op("relu"), in_place, nullptr);
  relu.bind_outputs(in_place);
  run(GetParam(), relu);
  EXPECT_EQ(List(x + kFar, x + kFar + 3), (List{2, 0, 0}));
}

TEST_P(SizeSemantics, SoftmaxAtEveryWidth) {
  const conformance::Target target = {builtin_registry(), GetParam().name.c_str(),
                                      GetParam().provider.c_str()};
  for (int64_t width = 1; width <= 1100; ++width) {
    const Case spec = {
        .shape = {2, width}, .axis = -1, .plain = true, .seed = static_cast<uint64_t>(width)};
    ASSERT_EQ(run_trial(target, find_op("softmax"), DType::kF32, spec).failure, "");
  }
}

}  // namespace
}  // namespace oar::test
