// Graphs of Oarlock's ops, with their gradients. docs/graphs.md is the manual. Every failure throws
// oarlock::Error.
#ifndef OARLOCK_GRAPH_HPP_
#define OARLOCK_GRAPH_HPP_

#include <oarlock/graph.h>

#include <map>
#include <memory>
#include <oarlock/types.hpp>
#include <ostream>

namespace oarlock::graph {

inline constexpr int64_t kBatch = OAR_BATCH;

// A tensor in a graph, which must outlive it.
class Value {
 public:
  Value() = default;  // none, for an optional input

  oar_dtype dtype() const { return type().dtype; }
  Shape shape() const {
    const oar_tensor described = type();
    return {described.shape, described.shape + described.ndim};
  }

  // Another output, such as "softmax", of the op that made this value.
  Value result(const std::string& output) const {
    Value other = *this;
    detail::check(oar_graph_result(graph_, id_, output.c_str(), &other.id_));
    return other;
  }

 private:
  friend class Graph;

  oar_tensor type() const {
    oar_tensor described = {};
    detail::check(oar_graph_type(graph_, id_, &described));
    return described;
  }

  const oar_graph* graph_ = nullptr;
  oar_value id_ = OAR_NO_VALUE;
};

// Such as {"axis", 1}, {"label_smoothing", 0.1}, {"reduction", "sum"} or {"shape", Shape{-1, 8}}.
class Option {
 public:
  Option(std::string name, std::integral auto value)
      : name_(std::move(name)), kind_(OAR_OPTION_INTEGER), integer_(static_cast<int64_t>(value)) {}
  Option(std::string name, std::floating_point auto value)
      : name_(std::move(name)), kind_(OAR_OPTION_REAL), real_(value) {}
  Option(std::string name, std::string text)
      : name_(std::move(name)), kind_(OAR_OPTION_TEXT), text_(std::move(text)) {}
  Option(std::string name, Shape integers)
      : name_(std::move(name)), kind_(OAR_OPTION_INTEGERS), integers_(std::move(integers)) {}

 private:
  friend class Graph;

  oar_graph_option to_c() const {
    return {sizeof(oar_graph_option), name_.c_str(),   kind_, integer_, real_, text_.c_str(),
            integers_.data(),         integers_.size()};
  }

  std::string name_;
  int64_t kind_;
  int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  Shape integers_;
};

using Inputs = std::map<std::string, ConstTensor>;
using Outputs = std::map<std::string, Tensor>;

// A compiled graph. It owns its buffers, so it serves one call at a time.
class Program {
 public:
  // On Oarlock's kernels, only a run with a larger batch than any before it allocates.
  void run(const Inputs& inputs, const Outputs& outputs, const oar_executor* executor = nullptr) {
    names_.clear();
    tensors_.clear();
    for (const auto& [name, tensor] : inputs) bind(name, tensor);
    for (const auto& [name, tensor] : outputs) bind(name, tensor);
    detail::check(
        oar_program_run(program_.get(), executor, names_.data(), tensors_.data(), names_.size()));
  }

  // The graph as it runs, fused and pruned.
  std::string text() const {
    const char* text = nullptr;
    detail::check(oar_program_text(program_.get(), &text));
    return text;
  }

 private:
  friend class Graph;

  explicit Program(oar_program* program) : program_(program, oar_program_destroy) {}

  void bind(const std::string& name, const ConstTensor& tensor) {
    const std::optional<oar_tensor> view = detail::Access::to_c(tensor);
    if (!view) return;
    names_.push_back(name.c_str());
    tensors_.push_back(*view);
  }

  std::unique_ptr<oar_program, void (*)(oar_program*)> program_;
  std::vector<const char*> names_;
  std::vector<oar_tensor> tensors_;
};

class Graph {
 public:
  Graph() {
    oar_graph* graph = nullptr;
    detail::check(oar_graph_create(&graph));
    graph_.reset(graph);
  }

  // A size may be kBatch.
  Value input(const std::string& name, const Shape& shape, oar_dtype dtype = OAR_F32) {
    return add(oar_graph_input, name.c_str(), dtype, static_cast<int32_t>(shape.size()),
               shape.data());
  }

  // Copies the tensor.
  Value constant(const ConstTensor& tensor) {
    const std::optional<oar_tensor> view = detail::Access::to_c(tensor);
    return add(oar_graph_constant, view ? &*view : nullptr);
  }

  // Adds one of Oarlock's ops, or matmul, transpose, add, subtract, multiply, divide, sum, mean,
  // reshape or cast, and returns its first output.
  Value op(const std::string& name, const std::vector<Value>& inputs,
           const std::vector<Option>& options = {}) {
    const std::vector<oar_value> ids = ids_of(inputs);
    std::vector<oar_graph_option> given;
    for (const Option& option : options) given.push_back(option.to_c());
    return add(oar_graph_op, name.c_str(), ids.data(), ids.size(), given.data(), given.size());
  }

  // `upstream` is the gradient of `of`. It is 1 by default, if `of` has one element.
  std::vector<Value> gradients(Value of, const std::vector<Value>& wrt, Value upstream = {}) {
    std::vector<oar_value> ids(wrt.size());
    std::vector<Value> values(wrt.size(), of);
    detail::check(oar_graph_gradients(graph_.get(), id_of(of), id_of(upstream), ids_of(wrt).data(),
                                      wrt.size(), ids.data()));
    for (size_t i = 0; i < ids.size(); ++i) values[i].id_ = ids[i];
    return values;
  }

  void output(const std::string& name, Value value) {
    detail::check(oar_graph_output(graph_.get(), name.c_str(), id_of(value)));
  }

  // `device` is "cpu", "reference", or "openvino:NAME" for one of OpenVINO's.
  Program compile(const std::string& device = "cpu", const std::string& provider = {}) const {
    oar_program* program = nullptr;
    detail::check(oar_graph_compile(graph_.get(), device.c_str(),
                                    provider.empty() ? nullptr : provider.c_str(), &program));
    return Program(program);
  }

  std::string text() const { return describe(oar_graph_text); }
  std::string graphviz() const { return describe(oar_graph_graphviz); }

  friend std::ostream& operator<<(std::ostream& out, const Graph& graph) {
    return out << graph.text();
  }

 private:
  template <class Function, class... Arguments>
  Value add(Function function, Arguments... arguments) {
    Value value;
    value.graph_ = graph_.get();
    detail::check(function(graph_.get(), arguments..., &value.id_));
    return value;
  }

  std::string describe(oar_status (*function)(const oar_graph*, const char**)) const {
    const char* text = nullptr;
    detail::check(function(graph_.get(), &text));
    return text;
  }

  oar_value id_of(Value value) const {
    if (value.graph_ == nullptr || value.graph_ == graph_.get()) return value.id_;
    throw Error(OAR_INVALID_ARGUMENT, "value: expected one of this graph, got another graph's");
  }

  std::vector<oar_value> ids_of(const std::vector<Value>& values) const {
    std::vector<oar_value> ids;
    for (const Value value : values) ids.push_back(id_of(value));
    return ids;
  }

  std::unique_ptr<oar_graph, void (*)(oar_graph*)> graph_ = {nullptr, oar_graph_destroy};
};

}  // namespace oarlock::graph

#endif  // OARLOCK_GRAPH_HPP_
