// ReduceSum adds its terms one after another in float32, which loses 1% of a sum of 10^7 of them.
// So a long axis is summed in blocks, then those sums in blocks, and so on.
#include "sum.h"

#include <openvino/op/add.hpp>
#include <openvino/op/concat.hpp>
#include <openvino/op/divide.hpp>
#include <openvino/op/gather.hpp>
#include <openvino/op/minimum.hpp>
#include <openvino/op/multiply.hpp>
#include <openvino/op/pad.hpp>
#include <openvino/op/reduce_sum.hpp>
#include <openvino/op/reshape.hpp>
#include <openvino/op/shape_of.hpp>
#include <openvino/op/subtract.hpp>
#include <openvino/op/unsqueeze.hpp>

namespace oar::openvino {
namespace {

constexpr int64_t kBlock = 256;
// The levels of blocks for an axis whose length is not known until the run. Three levels reduce the
// longest possible axis, of 2^31 - 1 elements, to at most 129 partial sums.
constexpr int kOpenLevels = 3;

// OpenVINO merges consecutive ReduceSums, which would turn the blocks back into one long sum. Where
// x is itself a sum, callers prevent that by padding it with a zero.
bool is_a_sum(const Value& x) {
  const ov::Node* node = x.get_node();
  while (ov::is_type<op::v1::Reshape>(node) || ov::is_type<op::v0::Unsqueeze>(node)) {
    node = node->get_input_node_ptr(0);
  }
  return ov::is_type<op::v1::ReduceSum>(node);
}

// Here and below, a size or a count is a tensor of shape [1].
Value size_of(const Value& x, int64_t axis) {
  const ov::Dimension size = x.get_partial_shape()[axis];
  if (size.is_static()) return integers({size.get_length()});
  return make<op::v8::Gather>(make<op::v3::ShapeOf>(x), integers({axis}), integer(0));
}

Value with_zeros(const Value& x, int64_t axis, const Value& count) {
  const size_t rank = x.get_partial_shape().size();
  ov::OutputVector after(rank, integers({0}));
  after[axis] = count;
  return make<op::v1::Pad>(x, integers(std::vector<int64_t>(rank)), make<op::v0::Concat>(after, 0),
                           op::PadMode::CONSTANT);
}

// Replaces the axis with the sums of its blocks.
Value sum_blocks(const Value& x, int64_t axis) {
  const ov::Dimension known = x.get_partial_shape()[axis];
  Value whole = x;
  Value block = integers({kBlock});
  Value blocks;
  if (known.is_static() && known.get_length() % kBlock == 0 && !is_a_sum(x)) {
    blocks = integers({known.get_length() / kBlock});
  } else {
    const Value length = size_of(x, axis);
    const Value one = integers({1});
    blocks = make<op::v1::Add>(make<op::v1::Divide>(length, block), one);
    // A short batch should not be padded to a whole block.
    block = make<op::v1::Minimum>(make<op::v1::Add>(length, one), block);
    const Value padded_length = make<op::v1::Multiply>(blocks, block);
    whole = with_zeros(x, axis, make<op::v1::Subtract>(padded_length, length));
  }
  ov::OutputVector sizes;
  for (int64_t d = 0; d < x.get_partial_shape().rank().get_length(); ++d) {
    sizes.push_back(d == axis ? blocks : size_of(x, d));
    if (d == axis) sizes.push_back(block);
  }
  const Value split = make<op::v1::Reshape>(whole, make<op::v0::Concat>(sizes, 0), false);
  return make<op::v1::ReduceSum>(split, integers({axis + 1}), false);
}

Value sum_axis(Value x, int64_t axis, bool keepdims) {
  const ov::Dimension size = x.get_partial_shape()[axis];
  if (size.is_dynamic()) {
    for (int level = 0; level < kOpenLevels; ++level) x = sum_blocks(x, axis);
  } else {
    for (int64_t length = size.get_length(); length > kBlock; length = length / kBlock + 1) {
      x = sum_blocks(x, axis);
    }
  }
  if (size != 1 && is_a_sum(x)) x = with_zeros(x, axis, integers({1}));
  return make<op::v1::ReduceSum>(x, integers({axis}), keepdims);
}

}  // namespace

Value accurate_sum(Value x, const std::vector<int64_t>& axes, bool keepdims) {
  // Sum the last axis first, so that removing it does not renumber the others.
  for (size_t i = axes.size(); i-- > 0;) x = sum_axis(x, axes[i], keepdims);
  return x;
}

}  // namespace oar::openvino
