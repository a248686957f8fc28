// The ways in which the cpu cuts up a row op's work, at sizes that the conformance cases, which
// every device runs, are too small or too few to reach.
#include <cmath>

#include "backends/cpu/rows/tiling.h"
#include "conformance/runner/trial.h"
#include "runtime/dispatch.h"
#include "support.h"

namespace oar::test {
namespace {

std::vector<Device> cpu_devices() {
  std::vector<Device> devices = all_devices();
  std::erase_if(devices, [](const Device& device) { return device.name != "cpu"; });
  return devices;
}

const OpDecl& op_named(std::string_view name) {
  return *std::ranges::find(all_ops(), name, &OpDecl::name);
}

std::vector<const OpDecl*> row_ops() {
  std::vector<const OpDecl*> ops;
  for (const OpDecl& op : all_ops()) {
    const std::string_view name = op.name;
    const auto starts = [&](auto... prefixes) { return (name.starts_with(prefixes) || ...); };
    if (starts("softmax", "softmin", "log_softmax", "logsumexp", "cross_entropy", "shard_",
               "nll_loss", "multi")) {
      ops.push_back(&op);
    }
  }
  return ops;
}

// How the cpu cuts up a call. The tests use it to check that they reach what they are meant to.
cpu::Tiling tiling_of(const Problem& problem) {
  const Arguments arguments = problem.bind();
  std::vector<AlignedTensor> operands(problem.op.primary + 1);
  operands.back() = {&arguments.primary(), Alignment::kElements};
  Loop loop;
  EXPECT_TRUE(plan_loop(arguments.primary(), arguments.axis, operands, loop));
  return {{arguments, &loop, import_executor(nullptr), nullptr, {}}, cpu::kUsualShortestAlong};
}

class RowSchedules : public testing::TestWithParam<Device> {
 protected:
  static void expect_conforms(const Problem& problem) {
    const conformance::Target target = {builtin_registry(), "cpu", GetParam().provider.c_str()};
    EXPECT_EQ(conformance::judge(target, problem).failure, "") << problem.describe();
  }

  // Draws the values and the dtype in turn, as the seed grows.
  static Problem draw_in_turn(const OpDecl& op, Case spec, uint64_t seed) {
    spec.seed = seed;
    spec.values = seed % 3 == 0 ? Values::kEdges : Values::kWide;
    spec.in_place = seed % 5 == 0;
    return draw(op, kFloatTypes[seed % kFloatTypes.size()], spec);
  }
};

INSTANTIATE_TEST_SUITE_P(On, RowSchedules, testing::ValuesIn(cpu_devices()),
                         testing::PrintToStringParamName());

// The smallest calls whose rows are split: vectors run across eight columns, along two interleaved
// rows, and along a dense one.
const Case kSplitAcross = {.shape = {2100, 8}, .axis = 0, .layout = Layout::kStrided};
const Case kSplitInterleaved = {.shape = {32400, 2}, .axis = 0};
const Case kSplitAlong = {.shape = {1, 65700}, .axis = 1};

// OARLOCK_TEST_DRAWS asks for more, after a change to these paths.
int draws() {
  const char* text = std::getenv("OARLOCK_TEST_DRAWS");
  return text != nullptr ? std::stoi(text) : 1;
}

TEST_P(RowSchedules, SplitRowsConform) {
  uint64_t seed = 0;
  for (const OpDecl* op : row_ops()) {
    // Cross-entropy has the most combinations of operands.
    const int count = draws() * (op->name.starts_with("cross_entropy") ? 8 : 2);
    for (int i = 0; i <= count; ++i, ++seed) {
      const Case& spec = i < count ? kSplitAcross : seed % 2 == 0 ? kSplitAlong : kSplitInterleaved;
      const Problem problem = draw_in_turn(*op, spec, seed);
      EXPECT_GT(tiling_of(problem).parts(), 1) << problem.describe();
      expect_conforms(problem);
    }
  }
}

// Each of the eight columns has something in one part that the other part cannot see.
void plant_specials(Buffer& x) {
  const int64_t classes = x.tensor().shape[0];
  const int64_t last = classes - 1;
  const auto fill = [&](int column, int64_t begin, int64_t end, double value) {
    for (int64_t c = begin; c < end; ++c) x.set(8 * c + column, value);
  };
  fill(0, 0, classes * 3 / 4, -kInf);
  fill(1, classes / 4, classes, -kInf);
  fill(2, 0, classes, -kInf);
  fill(3, 0, classes, -kInf);
  fill(3, last, classes, kNan);
  fill(4, classes / 4, classes, -kInf);
  fill(4, last - 5, last - 4, kNan);
  fill(5, last, classes, kInf);
  fill(6, last, classes, 60);  // so confident that the loss is tiny
  fill(7, 1, 2, 9);            // a tie for the maximum
  fill(7, last, classes, 9);
}

TEST_P(RowSchedules, SpecialValuesInOnePartReachTheWholeRow) {
  for (const char* name :
       {"softmax", "log_softmax", "logsumexp", "logsumexp_grad", "cross_entropy", "shard_stats"}) {
    const OpDecl& op = op_named(name);
    const int count = draws() * (op.input_count() > 2 ? 8 : 2);
    for (int i = 0; i < count; ++i) {
      Case spec = kSplitAcross;
      spec.seed = i;
      spec.choice = op.name == "softmax" ? i % 2 : 0;  // either `masked_rows`, and no reduction
      const Problem problem = draw(op, i % 2 == 0 ? DType::kF32 : DType::kF64, spec);
      plant_specials(*problem.operands[op.primary]);
      expect_conforms(problem);
    }
  }
}

TEST_P(RowSchedules, MaskedClassIgnoresAnInfiniteUpstream) {
  for (Case spec : {kSplitAcross, kSplitAlong, Case{.shape = {5, 70}, .axis = 1}}) {
    for (const DType dtype : kFloatTypes) {
      spec.plain = true;
      const Problem finite = draw(op_named("softmax_grad"), dtype, spec);
      Buffer& upstream = *finite.operands[0];
      const int64_t last = upstream.size() - 1;
      finite.operands[1]->set(last, 0);
      upstream.set(last, 1000);  // above the mean, as the infinity is, so the zeros have one sign
      expect_conforms(finite);
      const Problem infinite = twin_of(finite);
      upstream.set(last, kInf);
      run(GetParam(), infinite);
      EXPECT_TRUE(same_results(finite, infinite));
    }
  }
}

TEST_P(RowSchedules, BadLabelOfASplitRowIsRefused) {
  const conformance::Target target = {builtin_registry(), "cpu", GetParam().provider.c_str()};
  for (const char* name : {"cross_entropy", "cross_entropy_grad", "nll_loss", "shard_stats"}) {
    Case spec = kSplitAcross;
    spec.out_of_range = spec.in_place = true;
    EXPECT_EQ(run_trial(target, op_named(name), DType::kF32, spec).failure, "");
  }
}

TEST_P(RowSchedules, NllGradientInPartsConforms) {
  for (const char* name : {"nll_loss", "nll_loss_grad"}) {
    const OpDecl& op = op_named(name);
    for (Case spec : {kSplitAlong, Case{.shape = {300, 256}, .axis = 0}}) {
      spec.plain = true;
      Problem problem = draw(op, DType::kF32, spec);
      problem.operands.back() = std::make_shared<Buffer>(DType::kF32, spec.shape);
      // The first row's label is in the last part.
      problem.operands[op.primary + 1]->set(0, static_cast<double>(spec.shape[spec.axis] - 1));
      expect_conforms(problem);
    }
  }
}

// A few rows' parts go to different threads, some at a time. Of many rows, a thread takes whole
// ones.
TEST_P(RowSchedules, SplitRowHasTheSameBitsInAnyBatch) {
  constexpr int64_t kRows = 16;
  const OpDecl& op = op_named("softmax");
  for (const Case& spec : {Case{.shape = {kRows, 65700}, .axis = 1, .plain = true},
                           Case{.shape = {2100, 150}, .axis = 0, .plain = true}}) {
    const Problem whole = draw(op, spec.axis == 1 ? DType::kF32 : DType::kBF16, spec);
    EXPECT_EQ(tiling_of(whole).tiles(), spec.axis == 1 ? kRows : 3);
    const Problem in_batches = twin_of(whole);
    run(GetParam(), whole);
    const int batch = 1 - spec.axis;
    for (const auto& [first, end] : {std::pair<int64_t, int64_t>{0, 2}, {2, spec.shape[batch]}}) {
      Arguments part = in_batches.bind();
      for (const int operand : {op.primary, op.input_count()}) {
        Tensor& tensor = part.tensors[operand];
        tensor.data += first * tensor.strides[batch] * size_of(tensor.dtype);
        tensor.shape[batch] = end - first;
      }
      run(GetParam(), part);
    }
    EXPECT_TRUE(same_results(whole, in_batches));
  }
}

// Interleaved rows, with one panel and with several; columns that are read where they lie, in whole
// vectors and with an overhang; and many short runs.
TEST_P(RowSchedules, StridedRowsConform) {
  uint64_t seed = 0;
  for (const OpDecl* op : row_ops()) {
    for (const Dims& shape : {Dims{9, 70, 3}, Dims{2, 700, 7}, Dims{1, 300, 15}, Dims{2, 70, 64},
                              Dims{3, 70, 49}, Dims{3, 33, 35}, Dims{40, 5, 3}}) {
      for (int i = 0; i < draws(); ++i) {
        expect_conforms(draw_in_turn(*op, {.shape = shape, .axis = 1}, seed++));
      }
    }
  }
}

// Short rows are transposed on the way in and out, in blocks whose shape depends on both sizes and
// on the number of lanes. A misplaced element is far outside the bounds.
TEST_P(RowSchedules, TransposesOfEveryBlockShape) {
  const OpDecl& op = op_named("log_softmax");
  for (const int64_t rows : {2, 3, 4, 7, 8, 9, 15, 16, 17, 32, 37, 67}) {
    for (const int64_t classes : {2, 3, 4, 5, 8, 11, 16, 19, 32, 47}) {
      for (const DType dtype : {DType::kF32, DType::kF64}) {
        const Layout layout = (rows + classes) % 3 == 0 ? Layout::kSliced : Layout::kDense;
        expect_conforms(draw(
            op, dtype, {.shape = {rows, classes}, .axis = 1, .layout = layout, .plain = true}));
      }
    }
  }
}

}  // namespace
}  // namespace oar::test
