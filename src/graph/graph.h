// A graph of declared ops (those of all_ops()) and glue ops: the few general ones, such as matmul,
// add and reshape, that a model's head needs around them.
#pragma once

#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "graph/options.h"
#include "ops/op.h"

namespace oar::graph {

using Value = int;
inline constexpr Value kAbsent = -1;
using Bytes = std::shared_ptr<const std::vector<std::byte>>;

enum class Kind : uint8_t {
  // The glue, in the order of glue_ops().
  kMatmul,
  kTranspose,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kSum,
  kSumGrad,
  kMean,
  kMeanGrad,
  kReshape,
  kCast,

  kDeclared,
  kInput,
  kConstant,
  // A request for gradients. Its inputs are the value to differentiate, its upstream gradient or
  // kAbsent, and then the values to differentiate with respect to. It is not expanded into ops
  // until the graph is compiled, so that fusion has only forward ops to match.
  kGradients,
};

struct Node {
  Kind kind;
  std::vector<Value> inputs = {};   // one for each that the op declares, or kAbsent
  std::vector<Value> outputs = {};  // the same
  const OpDecl* op = nullptr;       // a declared op's, or the names of a glue op and its operands
  OptionValues options = {};        // a declared op's
  Shape integers = {};              // the axes of a sum or mean, or the sizes given to reshape
  bool keepdims = false;
  Bytes data = {};  // a constant's elements, row-major

  // The value at the operand of that name, or kAbsent.
  Value operand(int i) const;  // kAbsent for -1
  Value operand(Role role) const { return operand(op->find_operand(role)); }
};

struct Port {
  std::string name;
  Value value;
};

// Nodes are in topological order. Each method that adds a node checks it, and throws Error if it is
// invalid.
class Graph {
 public:
  Value input(std::string_view name, const Type& type);
  Value constant(const Tensor& tensor);  // copies it
  Value scalar(double value, DType dtype);
  // Returns the op's first output. Trailing inputs may be left out.
  Value add(std::string_view op, std::vector<Value> inputs, const Options& options = {});
  // Another output of the op that made `first`.
  Value result(Value first, std::string_view output) const;
  std::vector<Value> gradients(Value of, Value upstream, std::span<const Value> wrt);
  void output(std::string_view name, Value value);

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  // The index of the input or output of that name, counting the inputs first.
  std::optional<size_t> port_named(std::string_view name) const;
  int value_count() const { return static_cast<int>(values_.size()); }
  const Type& type(Value value) const { return values_[value].type; }
  const Node& producer(Value value) const { return nodes_[values_[value].node]; }
  Options options_of(const Node& node) const;
  void check_value(std::string_view argument, Value value) const;

  // The nodes, in order, that may lie on a path from one of `wrt` to `of`. The search visits only
  // those nodes, so that many small gradients in one large graph stay cheap.
  std::vector<Node> nodes_between(std::span<const Value> wrt, Value of) const;

  // For passes, which copy the nodes that they keep into a graph with the same values and ports.
  Graph without_nodes() const;
  void append(Node node);
  // Makes the outputs and the nodes appended from now on read `with` in place of `value`.
  void replace(Value value, Value with) { values_[value].replacement = with; }
  Value current(Value value) const;
  void update_outputs();

 private:
  struct ValueInfo {
    Type type;
    int node;
    Value replacement = kAbsent;
    int first_reader = kNoReader;  // the index of the first node that reads it
  };
  struct PortPlace {
    bool is_input;
    size_t index;
  };
  static constexpr int kNoReader = std::numeric_limits<int>::max();

  void add_port(bool is_input, std::string_view name, Value value);
  // Returns a small graph that ends in this kGradients node, with only the nodes needed to expand
  // it.
  Graph excerpt_for(const Node& gradients, const std::vector<std::optional<Type>>& types) const;
  Value add_node(Node node, const std::vector<std::optional<Type>>& types);

  std::vector<Node> nodes_;
  std::vector<ValueInfo> values_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::map<std::string, PortPlace, std::less<>> ports_;
};

// The glue ops have no kernels in the registry, so they are not in all_ops(). Their declarations
// hold only the names of the op and its operands.
const std::vector<OpDecl>& glue_ops();

// These check a node whose kind, op and inputs are set, fill in its options, and return the type of
// each output that it can have.
Type check_glue(const Graph& graph, Node& node, const Options& options);
std::vector<std::optional<Type>> check_declared(const Graph& graph, Node& node,
                                                const Options& options);

}  // namespace oar::graph
