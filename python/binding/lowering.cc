#include "binding/lowering.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "binding/naming.h"
#include "binding/options.h"
#include "graph/lowering/lowering.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

using InputTypes = std::vector<std::optional<std::pair<std::string, graph::Shape>>>;
using OutputDTypes = std::vector<std::optional<std::string>>;

// The constants of a rule are single numbers, or empty.
nb::object value_of(const graph::lowering::Step& step) {
  if (step.data == nullptr || step.data->empty()) return nb::int_(0);
  if (step.type.dtype == DType::kI64) {  // a double would round it
    int64_t integer = 0;
    std::memcpy(&integer, step.data->data(), sizeof integer);
    return nb::int_(integer);
  }
  const double number = load_element(step.data->data(), step.type.dtype);
  if (is_float(step.type.dtype)) return nb::float_(number);
  return nb::int_(static_cast<int64_t>(number));
}

// The rules give the exact gradient, of which a sampled one is only an estimate.
graph::Options options_of(const OpDecl& op, const nb::dict& given) {
  graph::Options options = graph::unpack_options(op.options, read_options(op.options, given));
  std::erase_if(options, [](const auto& option) { return option.name == "gradient_sampling"; });
  return options;
}

// The node is not appended to the graph, which only holds the types of its operands. That lets it
// have a front end's copy of the declaration, and outputs that are wider than a graph's.
graph::Node checked_node(graph::Graph& graph, const OpDecl& op, const InputTypes& inputs,
                         const nb::dict& options, const OutputDTypes& outputs) {
  if (!graph::lowering::has_rule(op.name)) {
    fail(OAR_UNSUPPORTED, "expected an op that can be written in a framework's own ops, got one ",
         "that runs only on Oarlock's kernels");
  }
  const auto value = [&](const std::string& dtype, const graph::Shape& shape) {
    return graph.input(concat(graph.value_count()), {graph::dtype_named(dtype), shape});
  };
  graph::Node node = {.kind = graph::Kind::kDeclared, .op = &op};
  for (int i = 0; i < op.input_count(); ++i) {
    const auto& input = inputs.at(i);
    node.inputs.push_back(input ? value(input->first, input->second) : graph::kAbsent);
  }
  for (const auto& type : graph::check_declared(graph, node, options_of(op, options))) {
    const std::optional<std::string>& dtype = outputs.at(node.outputs.size());
    node.outputs.push_back(dtype && type ? value(*dtype, type->shape) : graph::kAbsent);
  }
  return node;
}

nb::tuple lower_op(const OpDecl& op, const InputTypes& inputs, const nb::dict& options,
                   const OutputDTypes& outputs) {
  graph::Graph graph;
  const graph::Node node =
      naming_op(op, [&] { return checked_node(graph, op, inputs, options, outputs); });
  const graph::lowering::Function function = graph::lowering::lower(graph, node);
  nb::list steps;
  for (const graph::lowering::Step& step : function.steps) {
    steps.append(nb::make_tuple(name_of(step.primitive), step.inputs, name_of(step.type.dtype),
                                step.type.shape, step.integers, value_of(step)));
  }
  return nb::make_tuple(steps, function.results);
}

}  // namespace

void bind_lowering(nb::module_& module) { module.def("lower_op", lower_op); }

}  // namespace oar::python
