#include <set>

#include "conformance/inputs/random.h"
#include "layout/loop.h"
#include "layout/overlap.h"
#include "support.h"

namespace oar::test {
namespace {

std::array<float, 4096> memory;

Tensor view(const Dims& shape, const Dims& strides, int64_t first = 0) {
  return {.data = reinterpret_cast<std::byte*>(memory.data() + first),
          .shape = shape,
          .strides = strides};
}

Tensor dense(const Dims& shape) { return view(shape, dense_strides(shape)); }

// A loop of rank 0 if there is no plan.
Loop plan(const Tensor& x, std::optional<int> axis, const Tensor& other,
          Alignment alignment = Alignment::kElements) {
  const std::array<AlignedTensor, 2> operands = {{{&x, Alignment::kElements}, {&other, alignment}}};
  Loop loop = {};
  return plan_loop(x, axis, operands, loop) ? loop : Loop{};
}

Dims sizes_of(const Loop& loop) { return {loop.sizes.data(), loop.rank}; }

TEST(Planner, MergesWhatIsAdjacentInEveryOperand) {
  const Tensor x = dense({2, 3, 4});
  const Tensor channels_last = view({2, 3, 4}, {12, 1, 3});
  EXPECT_EQ(plan(x, {}, x).shape, LoopShape::kMap);
  EXPECT_EQ(sizes_of(plan(x, {}, x)), Dims{24});
  EXPECT_EQ(sizes_of(plan(channels_last, {}, channels_last)), Dims{24});
  EXPECT_EQ(sizes_of(plan(x, {}, view({2, 3, 4}, {0, 0, 0}))), Dims{24});
  EXPECT_EQ(sizes_of(plan(x, {}, dense({4}))), (Dims{6, 4}));
  EXPECT_EQ(sizes_of(plan(x, {}, channels_last)), (Dims{2, 3, 4}));
  EXPECT_EQ(sizes_of(plan(dense({}), {}, dense({}))), Dims{1});
  EXPECT_EQ(sizes_of(plan(dense({0}), {}, dense({0}))), Dims{0});
}

// A new result has that order too, so it is written in the order of its memory.
TEST(Planner, ABroadcastDimensionKeepsItsPlace) {
  const Tensor y = dense({2, 3, 4});
  EXPECT_EQ(sizes_of(plan(view(y.shape, {3, 1, 0}), {}, y)), (Dims{6, 4}));
  EXPECT_EQ(sizes_of(plan(view(y.shape, {4, 0, 1}), {}, y)), (Dims{2, 3, 4}));
  EXPECT_EQ(sizes_of(plan(view(y.shape, {1, 0, 2}), {}, y)), (Dims{4, 3, 2}));
}

TEST(Planner, ShiftedLogitsNeedNoCopy) {
  const Loop loop = plan(view({2, 4, 7}, {35, 7, 1}), 2, dense({2, 4}), Alignment::kRows);
  EXPECT_EQ(loop.shape, LoopShape::kRows);
  EXPECT_EQ(sizes_of(loop), (Dims{2, 4}));
  EXPECT_EQ(loop.axis_size, 7);
  EXPECT_EQ(loop.operands[0].strides[0], 35);
  EXPECT_EQ(loop.operands[1].strides[0], 4);
}

TEST(Planner, TheAxisStrideChoosesRowsOrColumns) {
  const Tensor x = dense({2, 3, 4, 5});
  const Loop columns = plan(x, 1, dense({2, 2, 4, 5}), Alignment::kRowStats);
  EXPECT_EQ(columns.shape, LoopShape::kColumns);
  EXPECT_EQ(sizes_of(columns), (Dims{2, 20}));
  EXPECT_EQ(columns.operands[0].axis_stride, 20);
  EXPECT_EQ(columns.operands[1].axis_stride, 40);

  const Loop rows = plan(view(x.shape, {60, 1, 15, 3}), 1, dense({3}), Alignment::kClasses);
  EXPECT_EQ(rows.shape, LoopShape::kRows);
  EXPECT_EQ(sizes_of(rows), Dims{40});
}

TEST(Planner, GivesUpOnTooManyDimensions) {
  const Tensor x = view({2, 2, 2, 2, 2}, {81, 27, 9, 3, 1});
  EXPECT_EQ(plan(x, {}, x).rank, 0);
  EXPECT_EQ(plan(x, 4, x).rank, 4);
}

TEST(Overlap, ClearsWhatSlicingMakes) {
  EXPECT_FALSE(may_overlap(view({4, 3}, {6, 1}), view({4, 3}, {6, 1}, 3)));  // two column ranges
  EXPECT_FALSE(may_overlap(view({4, 3}, {6, 1}), view({4, 3}, {6, 1}, 24)));
  EXPECT_FALSE(may_overlap(view({8}, {2}), view({8}, {2}, 1)));  // odd and even
  EXPECT_FALSE(may_overlap(view({4}, {1}), view({4}, {-1}, 7)));
  EXPECT_FALSE(may_overlap(view({0}, {1}), view({4}, {1})));
  EXPECT_FALSE(may_overlap_itself(view({3, 4}, {-1, 5}, 2)));
}

TEST(Overlap, NeverMissesOne) {
  conformance::Random random(1);
  const auto any_view = [&] {
    Tensor tensor = view({}, {}, 200 + random.below(12));
    tensor.dtype = random.pick({DType::kF32, DType::kF16});
    for (int64_t d = random.below(4); d > 0; --d) {
      tensor.shape.push_back(2 + random.below(3));
      tensor.strides.push_back(random.below(25) - 12);
    }
    return tensor;
  };
  const auto bytes_of = [](const Tensor& tensor, std::set<const std::byte*> bytes = {}) {
    for (int64_t i = 0; i < tensor.size() * size_of(tensor.dtype); ++i) {
      bytes.insert(tensor.element(i / size_of(tensor.dtype)) + i % size_of(tensor.dtype));
    }
    return bytes;
  };
  int cleared = 0;
  for (int i = 0; i < 4000; ++i) {
    const Tensor a = any_view();
    const Tensor b = any_view();
    const std::set<const std::byte*> first = bytes_of(a);
    ASSERT_TRUE(may_overlap_itself(a) || std::ssize(first) == a.size() * size_of(a.dtype));
    if (may_overlap(a, b)) continue;
    ++cleared;
    ASSERT_EQ(bytes_of(b, first).size(), first.size() + bytes_of(b).size());
  }
  EXPECT_GT(cleared, 400);
}

}  // namespace
}  // namespace oar::test
