// The C entry points of graphs.
#include "api/graph.h"

#include <oarlock/graph.h>

#include <algorithm>

#include "api/builtin.h"
#include "api/status.h"
#include "base/error.h"
#include "graph/text.h"
#include "platform/process.h"

struct oar_graph {
  oar::graph::Graph graph;
};

struct oar_program {
  std::unique_ptr<oar::graph::Program> program;
  std::vector<const oar_tensor*> ports;  // the inputs, then the outputs
  std::mutex binding;
};

namespace oar {
namespace {

constexpr oar_device kHost = {OAR_DEVICE_CPU, 0};

template <class T>
T* required(const char* argument, T* pointer) {
  if (pointer != nullptr) return pointer;
  fail(OAR_INVALID_ARGUMENT, "graph: ", argument, ": expected an address, got a null pointer");
}

template <class T>
std::span<T> elements(const char* argument, T* pointer, size_t count) {
  return {count > 0 ? required(argument, pointer) : pointer, count};
}

graph::Option import_option(const oar_graph_option& given) {
  const std::string name = required("options.name", given.name);
  switch (given.kind) {
    case OAR_OPTION_INTEGER: return {name, given.integer};
    case OAR_OPTION_REAL: return {name, given.real};
    case OAR_OPTION_TEXT: return {name, std::string(required("options.text", given.text))};
    case OAR_OPTION_INTEGERS: {
      const auto integers = elements("options.integers", given.integers, given.integer_count);
      return {name, graph::Shape(integers.begin(), integers.end())};
    }
    default:
      fail(OAR_INVALID_ARGUMENT, name, ": expected one of OAR_OPTION_* as its kind, got ",
           given.kind);
  }
}

// The caller's array steps by the caller's struct size.
graph::Options import_options(const oar_graph_option* first, size_t count) {
  graph::Options options;
  const auto* next = reinterpret_cast<const std::byte*>(elements("options", first, count).data());
  for (size_t i = 0; i < count; ++i, next += first->struct_size) {
    oar_graph_option option = {};
    import_sized_struct(next, "options", sizeof option, sizeof option, &option);
    options.push_back(import_option(option));
  }
  return options;
}

void hand_over(std::string text, const char** to) {
  std::string& kept = text_of_this_thread();
  kept = std::move(text);
  *required("text", to) = kept.c_str();
}

size_t port_named(const graph::Graph& graph, std::string_view name) {
  if (const std::optional<size_t> port = graph.port_named(name)) return *port;
  fail(OAR_INVALID_ARGUMENT, "run: names: expected an input's or an output's, got \"", name, '"');
}

}  // namespace

std::unique_ptr<graph::Program> compile_graph(const graph::Graph& graph, const char* device,
                                              const char* provider) {
  constexpr std::string_view kOpenVino = "openvino:";
  const std::string name = device != nullptr ? device : "cpu";
  try {
    if (name == "cpu" || name == "reference") {
      const Registry::Table& table = builtin_registry().select(name.c_str(), provider, kHost);
      return graph::compile_for_kernels(graph, table);
    }
    if (name != "openvino" && !name.starts_with(kOpenVino)) {
      fail(OAR_UNSUPPORTED, "device: expected cpu, reference or openvino:NAME, since graphs run ",
           "on host memory, got \"", name, '"');
    }
    if (provider != nullptr) {
      fail(OAR_UNSUPPORTED, "provider: expected none for OpenVINO, got \"", provider, '"');
    }
    return graph::compile_for_openvino(graph,
                                       name == "openvino" ? "CPU" : name.substr(kOpenVino.size()));
  } catch (const Error& error) {
    fail(error.status(), "compile: ", error.what());
  }
}

graph::Value add_constant(graph::Graph& graph, const oar_tensor& source) {
  Tensor tensor;
  import_tensor(source, "constant", tensor);
  if (is_host_memory(tensor.device)) return graph.constant(tensor);
  fail(OAR_UNSUPPORTED, "constant: expected host memory, which graphs run on, got a tensor on ",
       memory_name(tensor.device));
}

}  // namespace oar

using oar::elements;
using oar::guarded;
using oar::required;

oar_status oar_graph_create(oar_graph** graph) {
  return guarded([&] {
    required("graph", graph);
    *graph = new oar_graph;
  });
}

void oar_graph_destroy(oar_graph* graph) { delete graph; }

oar_status oar_graph_input(oar_graph* graph, const char* name, oar_dtype dtype, int32_t ndim,
                           const int64_t* shape, oar_value* value) {
  return guarded([&] {
    if (ndim < 0 || ndim > oar::kMaxRank) {
      oar::fail(OAR_INVALID_ARGUMENT, "input: ndim: expected 0 to ", oar::kMaxRank, ", got ", ndim);
    }
    const auto sizes = elements("shape", shape, ndim);
    required("value", value);
    *value = required("graph", graph)
                 ->graph.input(
                     required("name", name),
                     {oar::graph::dtype_named(oar::name_of(dtype)), {sizes.begin(), sizes.end()}});
  });
}

oar_status oar_graph_constant(oar_graph* graph, const oar_tensor* tensor, oar_value* value) {
  return guarded([&] {
    required("value", value);
    *value = oar::add_constant(required("graph", graph)->graph, *required("tensor", tensor));
  });
}

oar_status oar_graph_op(oar_graph* graph, const char* op, const oar_value* inputs,
                        size_t input_count, const oar_graph_option* options, size_t option_count,
                        oar_value* value) {
  return guarded([&] {
    const auto given = elements("inputs", inputs, input_count);
    required("value", value);
    *value = required("graph", graph)
                 ->graph.add(required("op", op), {given.begin(), given.end()},
                             oar::import_options(options, option_count));
  });
}

oar_status oar_graph_result(const oar_graph* graph, oar_value first, const char* output,
                            oar_value* value) {
  return guarded([&] {
    *required("value", value) =
        required("graph", graph)->graph.result(first, required("output", output));
  });
}

oar_status oar_graph_gradients(oar_graph* graph, oar_value of, oar_value upstream,
                               const oar_value* wrt, size_t count, oar_value* gradients) {
  return guarded([&] {
    const auto results = elements("gradients", gradients, count);
    std::ranges::copy(
        required("graph", graph)->graph.gradients(of, upstream, elements("wrt", wrt, count)),
        results.begin());
  });
}

oar_status oar_graph_output(oar_graph* graph, const char* name, oar_value value) {
  return guarded([&] { required("graph", graph)->graph.output(required("name", name), value); });
}

oar_status oar_graph_type(const oar_graph* graph, oar_value value, oar_tensor* type) {
  return guarded([&] {
    required("graph", graph)->graph.check_value("type: value", value);
    const oar::graph::Type& known = graph->graph.type(value);
    *required("type", type) =
        oar_host_tensor(nullptr, oar::to_dlpack(known.dtype), known.rank(), known.shape.data());
  });
}

oar_status oar_graph_text(const oar_graph* graph, const char** text) {
  return guarded([&] { oar::hand_over(to_text(required("graph", graph)->graph), text); });
}

oar_status oar_graph_graphviz(const oar_graph* graph, const char** text) {
  return guarded([&] { oar::hand_over(to_graphviz(required("graph", graph)->graph), text); });
}

oar_status oar_graph_compile(const oar_graph* graph, const char* device, const char* provider,
                             oar_program** program) {
  return guarded([&] {
    required("program", program);
    auto made = std::make_unique<oar_program>();
    made->program = oar::compile_graph(required("graph", graph)->graph, device, provider);
    made->ports.resize(graph->graph.inputs().size() + graph->graph.outputs().size());
    *program = made.release();
  });
}

void oar_program_destroy(oar_program* program) { delete program; }

oar_status oar_program_text(const oar_program* program, const char** text) {
  return guarded(
      [&] { oar::hand_over(to_text(required("program", program)->program->graph()), text); });
}

oar_status oar_program_run(oar_program* program, const oar_executor* executor,
                           const char* const* names, const oar_tensor* tensors, size_t count) {
  return guarded([&] {
    const std::lock_guard lock(required("program", program)->binding);
    const oar::graph::Graph& graph = program->program->graph();
    std::ranges::fill(program->ports, nullptr);
    for (const oar_tensor& tensor : elements("tensors", tensors, count)) {
      const char* name = required("names", required("names", names)[&tensor - tensors]);
      const oar_tensor*& port = program->ports[oar::port_named(graph, name)];
      if (port != nullptr) {
        oar::fail(OAR_INVALID_ARGUMENT, "run: ", name, ": expected one tensor, got two");
      }
      port = &tensor;
    }
    const std::span ports(program->ports);
    program->program->run(ports.first(graph.inputs().size()), ports.subspan(graph.inputs().size()),
                          executor);
  });
}
