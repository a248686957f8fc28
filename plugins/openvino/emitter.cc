// Builds an ov::Model from primitives.
#include "emitter.h"

#include <openvino/op/add.hpp>
#include <openvino/op/broadcast.hpp>
#include <openvino/op/concat.hpp>
#include <openvino/op/constant.hpp>
#include <openvino/op/convert.hpp>
#include <openvino/op/divide.hpp>
#include <openvino/op/equal.hpp>
#include <openvino/op/erf.hpp>
#include <openvino/op/exp.hpp>
#include <openvino/op/gather.hpp>
#include <openvino/op/gather_elements.hpp>
#include <openvino/op/less.hpp>
#include <openvino/op/log.hpp>
#include <openvino/op/matmul.hpp>
#include <openvino/op/multiply.hpp>
#include <openvino/op/range.hpp>
#include <openvino/op/reduce_max.hpp>
#include <openvino/op/reshape.hpp>
#include <openvino/op/scatter_elements_update.hpp>
#include <openvino/op/select.hpp>
#include <openvino/op/shape_of.hpp>
#include <openvino/op/split.hpp>
#include <openvino/op/subtract.hpp>
#include <openvino/op/tanh.hpp>
#include <openvino/op/transpose.hpp>
#include <openvino/op/unsqueeze.hpp>
#include <stdexcept>
#include <string_view>

#include "sum.h"

namespace oar::openvino {
namespace {

ov::PartialShape shape_of(const oar_tensor& tensor) {
  std::vector<ov::Dimension> sizes;
  for (const int64_t size : std::span(tensor.shape, tensor.ndim)) {
    sizes.push_back(size < 0 ? ov::Dimension::dynamic() : ov::Dimension(size));
  }
  return sizes;
}

Value constant(const oar_tensor& tensor) {
  const ov::element::Type type = element_type(tensor.dtype);
  const ov::Shape shape = shape_of(tensor).to_shape();
  return make<op::v0::Constant>(ov::Tensor(type, shape, tensor.data));  // shares the memory
}

Value emit_step(const oar_openvino_step& step, const std::vector<Value>& in) {
  const std::string_view name = step.primitive;
  const std::vector<int64_t> given(step.integers, step.integers + step.integer_count);
  const auto rank = [](const Value& value) {
    return value.get_partial_shape().rank().get_length();
  };
  if (name == "constant") return constant(step.result);
  if (name == "cast") return make<op::v0::Convert>(in[0], element_type(step.result.dtype));
  if (name == "add") return make<op::v1::Add>(in[0], in[1]);
  if (name == "subtract") return make<op::v1::Subtract>(in[0], in[1]);
  if (name == "multiply") return make<op::v1::Multiply>(in[0], in[1]);
  if (name == "divide") return make<op::v1::Divide>(in[0], in[1]);
  if (name == "exp") {  // OpenVINO's CPU Exp clamps its argument, which loses a NaN
    return make<op::v1::Select>(make<op::v1::Equal>(in[0], in[0]), make<op::v0::Exp>(in[0]), in[0]);
  }
  if (name == "log") return make<op::v0::Log>(in[0]);
  if (name == "tanh") return make<op::v0::Tanh>(in[0]);
  if (name == "erf") return make<op::v0::Erf>(in[0]);
  if (name == "less") return make<op::v1::Less>(in[0], in[1]);
  if (name == "equal") return make<op::v1::Equal>(in[0], in[1]);
  if (name == "select") return make<op::v1::Select>(in[0], in[1], in[2]);
  const bool keepdims = step.result.ndim == rank(in[0]);
  if (name == "sum") return accurate_sum(in[0], given, keepdims);
  if (name == "max") return make<op::v1::ReduceMax>(in[0], integers(given), keepdims);
  if (name == "matmul") return make<op::v0::MatMul>(in[0], in[1]);
  if (name == "transpose") return make<op::v1::Transpose>(in[0], integers({1, 0}));
  if (name == "reshape") return make<op::v1::Reshape>(in[0], integers(given), false);
  if (name == "unsqueeze") return make<op::v0::Unsqueeze>(in[0], integers(given));
  if (name == "broadcast") {
    return make<op::v3::Broadcast>(in[0], make<op::v3::ShapeOf>(in[1]),
                                   op::BroadcastModeSpec(op::BroadcastType::BIDIRECTIONAL));
  }
  const int64_t axis = given.at(0);
  if (name == "indices") {
    const Value size =
        make<op::v8::Gather>(make<op::v3::ShapeOf>(in[0]), integer(axis), integer(0));
    return make<op::v4::Range>(integer(0), size, integer(1), ov::element::i64);
  }
  if (name == "gather") {
    return rank(in[0]) == 1 ? make<op::v8::Gather>(in[0], in[1], integer(0))
                            : make<op::v6::GatherElements>(in[0], in[1], axis);
  }
  if (name == "scatter") {
    using Scatter = op::v12::ScatterElementsUpdate;
    return make<Scatter>(in[0], in[1], in[2], integer(axis), Scatter::Reduction::SUM);
  }
  if (name == "half") {
    return std::make_shared<op::v1::Split>(in[0], integer(axis), 2)->output(given.at(1));
  }
  if (name == "concat") return make<op::v0::Concat>(in, axis);
  throw std::logic_error("there is no primitive named " + std::string(name));
}

}  // namespace

ov::element::Type element_type(oar_dtype dtype) {
  const std::initializer_list<std::pair<oar_dtype, ov::element::Type>> types = {
      {OAR_F32, ov::element::f32},     {OAR_F16, ov::element::f16}, {OAR_BF16, ov::element::bf16},
      {OAR_I64, ov::element::i64},     {OAR_I32, ov::element::i32}, {OAR_U8, ov::element::u8},
      {OAR_BOOL, ov::element::boolean}};
  for (const auto& [ours, theirs] : types) {
    if (ours.code == dtype.code && ours.bits == dtype.bits) return theirs;
  }
  throw std::logic_error("a dtype has no counterpart");
}

std::shared_ptr<ov::Model> emit(std::span<const oar_openvino_step> steps,
                                std::span<const int> results) {
  std::vector<Value> values;
  ov::ParameterVector parameters;
  for (const oar_openvino_step& step : steps) {
    if (std::string_view(step.primitive) == "parameter") {
      parameters.push_back(std::make_shared<op::v0::Parameter>(element_type(step.result.dtype),
                                                               shape_of(step.result)));
      values.push_back(parameters.back()->output(0));
      continue;
    }
    std::vector<Value> inputs;
    for (const int input : std::span(step.inputs, step.input_count))
      inputs.push_back(values[input]);
    values.push_back(emit_step(step, inputs));
  }
  ov::ResultVector outputs;
  for (const int result : results)
    outputs.push_back(std::make_shared<op::v0::Result>(values[result]));
  return std::make_shared<ov::Model>(outputs, parameters, "oarlock");
}

}  // namespace oar::openvino
