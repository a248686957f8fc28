// The head across the edges of its chunks and slabs at once, and on parameters at odd addresses.
#include <cstring>

#include "conformance/runner/trial.h"
#include "support.h"

namespace oar::test {
namespace {

class HeadStorage : public testing::TestWithParam<Device> {};

INSTANTIATE_TEST_SUITE_P(On, HeadStorage, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(HeadStorage, SeveralChunksBySeveralSlabs) {
  if (GetParam().name == "reference") GTEST_SKIP() << "it has neither";
  const conformance::Target target = {builtin_registry(), GetParam().name.c_str(),
                                      GetParam().provider.c_str()};
  uint64_t seed = 0;
  for (const OpDecl& op : all_ops()) {
    if (op.projection < 0) continue;
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      const Case spec = {
          .shape = {40, 3100}, .axis = -1, .width = 2, .smallest_chunks = true, .seed = ++seed};
      EXPECT_EQ(conformance::run_trial(target, op, dtype, spec).failure, "") << op.name;
    }
  }
}

// On the cpu, a dense 16-bit gradient holds the float32 sums of none, one and two slabs at these
// sizes. One with gaps never does.
TEST_P(HeadStorage, AGradientMayHoldItsOwnSums) {
  if (GetParam().name != "cpu") GTEST_SKIP() << "it keeps all sums in the workspace";
  const OpDecl& op = find_op("linear_cross_entropy_grad");
  const int gradient = op.find_operand("grad_linear_weight");
  for (const int64_t classes : {12299, 12300, 18500}) {
    for (const bool samples : {false, true}) {
      const DType dtype = samples ? DType::kF16 : DType::kBF16;
      const Case spec = {
          .shape = {33, classes}, .axis = -1, .width = 3, .plain = true, .smallest_chunks = true};
      Problem problem = draw(op, dtype, spec);
      if (samples) sample_gradients(problem);
      const auto solved_into = [&](Layout layout) {
        Problem twin = twin_of(problem);
        twin.operands[gradient] = std::make_shared<Buffer>(dtype, Dims{classes, 3}, layout);
        run(GetParam(), twin);
        EXPECT_TRUE(twin.operands[gradient]->surroundings_intact());
        return twin;
      };
      const Problem expected = solved_into(Layout::kSliced);
      EXPECT_TRUE(same_results(solved_into(Layout::kDense), expected));
      EXPECT_TRUE(same_results(solved_into(Layout::kMisaligned), expected));
    }
  }
}

TEST_P(HeadStorage, ParametersMayLieAtAnyAddress) {
  uint64_t seed = 0;
  for (const OpDecl& op : all_ops()) {
    if (op.projection < 0) continue;
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout :
           {Layout::kDense, Layout::kTransposed, Layout::kStrided, Layout::kReversed}) {
        const Case spec = {
            .shape = {3, 50}, .axis = -1, .width = 19, .layout = layout, .seed = ++seed};
        const Problem aligned = draw(op, dtype, spec);
        const Problem shifted = draw(op, dtype, spec);
        std::vector<const oar_tensor*> views = views_of(shifted.operands);
        std::array<oar_tensor, kMaxOperands> moved = {};
        std::array<std::vector<std::byte>, kMaxOperands> copies;
        for (const char* name : {"linear_weight", "linear_bias", "teacher_weight", "weight"}) {
          const int i = op.find_operand(name);
          if (i < 0 || views[i] == nullptr) continue;
          const std::vector<std::byte>& memory = shifted.operands[i]->memory();
          copies[i].resize(memory.size() + 1);
          std::memcpy(copies[i].data() + 1, memory.data(), memory.size());
          moved[i] = *views[i];
          moved[i].data = copies[i].data() + 1;
          moved[i].byte_offset = shifted.operands[i]->tensor().data - memory.data();
          views[i] = &moved[i];
        }
        Arguments arguments(op, views, &shifted.options);
        arguments.bind_outputs(std::span(views).subspan(op.input_count()));
        ASSERT_EQ(reinterpret_cast<uintptr_t>(arguments[op.projection].data) % 2, 1);
        run(GetParam(), arguments);
        run(GetParam(), aligned);
        ASSERT_TRUE(same_results(aligned, shifted));
      }
    }
  }
}

}  // namespace
}  // namespace oar::test
