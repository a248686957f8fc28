#include "binding/graph.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/graph.h"
#include "binding/cached_arrays.h"
#include "binding/signals.h"
#include "binding/tuples.h"
#include "binding/view.h"
#include "graph/lowering/lowering.h"
#include "graph/passes.h"
#include "graph/text.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

using graph::Graph;
using graph::Node;
using graph::Port;
using graph::Program;
using graph::Value;

nb::tuple describe(const graph::Type& type) {
  return nb::make_tuple(name_of(type.dtype), nb::tuple(nb::cast(type.shape)));
}

nb::object describe(const graph::Bytes& data) {
  return data != nullptr ? nb::object(nb::bytes(data->data(), data->size())) : nb::none();
}

nb::dict describe(const std::vector<Port>& ports) {
  nb::dict values;
  for (const Port& port : ports) values[nb::cast(port.name)] = port.value;
  return values;
}

// As oarlock/graph/_onnx/writer.py reads it.
nb::tuple describe(const Graph& graph, const Node& node) {
  nb::dict inputs;
  nb::dict outputs;
  for (int i = 0; i < node.op->operand_count(); ++i) {
    const std::string_view name = node.op->operand(i).name;
    if (node.operand(i) == graph::kAbsent) continue;
    (i < node.op->input_count() ? inputs : outputs)[nb::cast(name)] = node.operand(i);
  }
  nb::dict options;
  for (const auto& [name, value] : graph.options_of(node)) options[name.c_str()] = nb::cast(value);
  const graph::lowering::Function function = graph::lowering::lower(graph, node);
  nb::list steps;
  for (const graph::lowering::Step& step : function.steps) {
    steps.append(nb::make_tuple(name_of(step.primitive), step.inputs, name_of(step.type.dtype),
                                step.type.shape, step.integers, describe(step.data)));
  }
  return nb::make_tuple(node.op->name, inputs, outputs, options, steps, function.results);
}

nb::tuple lowered_nodes(const Graph& graph) {
  nb::dict constants;
  nb::list nodes;
  for (const Node& node : graph.nodes()) {
    if (node.kind == graph::Kind::kConstant)
      constants[nb::int_(node.outputs[0])] = describe(node.data);
    if (node.op != nullptr) nodes.append(describe(graph, node));
  }
  return nb::make_tuple(constants, nodes);
}

Value add(Graph& graph, std::string_view op, std::vector<Value> inputs, const nb::dict& given) {
  graph::Options options;
  for (const auto& [name, value] : given) {
    options.push_back(
        {nb::cast<std::string>(name), nb::cast<decltype(graph::Option::value)>(value, false)});
  }
  return graph.add(op, std::move(inputs), options);
}

Value add_array(Graph& graph, nb::handle array) {
  View view;
  view.open_input(array, {"constant"}, false);
  return add_constant(graph, *view.tensor());
}

bool has_long_head(const Graph& graph, int64_t batch) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    if (node.op == nullptr || node.op->projection < 0) return false;
    const auto sizes = [&](int input) { return sizes_at(graph.type(node.inputs[input]), batch); };
    return is_long_head(sizes(node.op->primary), sizes(node.op->projection)[0]);
  });
}

// `outputs` has None for those that `allocate(dtype, shape)` is to make, and gets them.
void run(Program& program, const nb::list& inputs, nb::list& outputs,
         const nb::callable& allocate) {
  const Graph& graph = program.graph();
  const size_t input_count = graph.inputs().size();
  std::vector<View> views(input_count + graph.outputs().size());
  std::vector<const oar_tensor*> tensors;
  for (size_t i = 0; i < input_count; ++i) {
    views[i].open_input(inputs[i], {graph.inputs()[i].name}, false);
    tensors.push_back(views[i].tensor());
  }
  const int64_t batch = program.batch_of(tensors);
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Port& port = graph.outputs()[i];
    View& view = views[input_count + i];
    if (nb::handle(outputs[i]).is_none()) {
      const graph::Type& type = graph.type(port.value);
      view.open_new(allocate(name_of(type.dtype), to_tuple(sizes_at(type, batch))), {port.name});
      avoid_fresh_pages(view, {port.name});
      outputs[i] = view.object();
    } else {
      view.open_output(outputs[i], {port.name});
    }
    tensors.push_back(view.tensor());
  }
  const std::optional<oar_executor>& executor = views[0].framework().executor;
  const std::unique_ptr<Interrupter> watch =
      has_long_head(graph, batch) ? watch_signals() : nullptr;
  const nb::gil_scoped_release released;
  program.run(std::span(tensors).first(input_count), std::span(tensors).subspan(input_count),
              executor ? &*executor : nullptr);
}

}  // namespace

void bind_graph(nb::module_& module) {
  using Name = std::optional<std::string>;
  nb::class_<Program>(module, "Program").def_prop_ro("graph", &Program::graph).def("run", run);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("input",
           [](Graph& graph, std::string_view name, std::string_view dtype, graph::Shape shape) {
             return graph.input(name, {graph::dtype_named(dtype), std::move(shape)});
           })
      .def("constant", add_array, nb::arg("array").none())
      .def("scalar",
           [](Graph& graph, double value, std::string_view dtype) {
             return graph.scalar(value, graph::dtype_named(dtype));
           })
      .def("add", add)
      .def("result", &Graph::result)
      .def("gradients",
           [](Graph& graph, Value of, Value upstream, const std::vector<Value>& wrt) {
             return graph.gradients(of, upstream, wrt);
           })
      .def("output", &Graph::output)
      .def("type",
           [](const Graph& graph, Value value) {
             graph.check_value("value", value);
             return describe(graph.type(value));
           })
      .def_prop_ro("inputs", [](const Graph& graph) { return describe(graph.inputs()); })
      .def_prop_ro("outputs", [](const Graph& graph) { return describe(graph.outputs()); })
      .def("text", graph::to_text)
      .def("graphviz", graph::to_graphviz)
      .def("prepared_for_lowering", graph::prepared_for_lowering)
      .def("lowered_nodes", lowered_nodes)
      .def(
          "compile",
          [](const Graph& graph, const Name& device, const Name& provider) {
            // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): other threads may add
            const Graph copy = graph;
            const nb::gil_scoped_release released;
            return compile_graph(copy, device ? device->c_str() : nullptr,
                                 provider ? provider->c_str() : nullptr);
          },
          nb::arg("device").none(), nb::arg("provider").none());

  nb::dict glue;
  for (const OpDecl& op : graph::glue_ops()) {
    glue[op.name.c_str()] = nb::cast(&op, nb::rv_policy::reference);
  }
  module.attr("glue_ops") = glue;
}

}  // namespace oar::python
