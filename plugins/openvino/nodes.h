// Shorthands for making OpenVINO's nodes.
#pragma once

#include <openvino/op/constant.hpp>
#include <vector>

namespace oar::openvino {

namespace op = ov::op;
using Value = ov::Output<ov::Node>;

template <class Op, class... Arguments>
Value make(const Arguments&... arguments) {
  return std::make_shared<Op>(arguments...)->output(0);
}

inline Value integer(int64_t value) {
  return op::v0::Constant::create(ov::element::i64, {}, {value});
}

inline Value integers(const std::vector<int64_t>& values) {
  return op::v0::Constant::create(ov::element::i64, {values.size()}, values);
}

}  // namespace oar::openvino
