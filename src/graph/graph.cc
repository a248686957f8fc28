#include "graph/graph.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "graph/passes.h"

namespace oar::graph {
namespace {

void check_name(const Graph& graph, std::string_view what, std::string_view name) {
  if (name.empty() || name.find('\0') != std::string_view::npos) {
    fail(OAR_INVALID_ARGUMENT, what, ": name: expected some text, without a null character");
  }
  if (const std::optional<size_t> port = graph.port_named(name)) {
    fail(OAR_INVALID_ARGUMENT, what, ": name: expected a new one, got \"", name, "\", which an ",
         *port < graph.inputs().size() ? "input" : "output", " has");
  }
}

// The values that a kGradients node differentiates for.
std::span<const Value> wrt_of(const Node& gradients) {
  return std::span(gradients.inputs).subspan(2);
}

Node node_for(std::string_view name) {
  const std::vector<OpDecl>& glue = glue_ops();
  if (const auto op = std::ranges::find(glue, name, &OpDecl::name); op != glue.end()) {
    return {.kind = static_cast<Kind>(op - glue.begin()), .op = &*op};
  }
  const auto op = std::ranges::find(all_ops(), name, &OpDecl::name);
  if (op != all_ops().end()) return {.kind = Kind::kDeclared, .op = &*op};
  std::string names;
  for (const OpDecl& known : glue) names += known.name + ", ";
  fail(OAR_UNSUPPORTED, "op: expected ", names, "or one of Oarlock's ops, got \"", name, '"');
}

void check_inputs(const Graph& graph, const Node& node) {
  for (int i = 0; i < node.op->input_count(); ++i) {
    const OperandDecl& input = node.op->inputs[i];
    if (node.inputs[i] != kAbsent || !input.optional) graph.check_value(input.name, node.inputs[i]);
  }
}

}  // namespace

Value Node::operand(int i) const {
  if (i < 0) return kAbsent;
  return i < op->input_count() ? inputs[i] : outputs[i - op->input_count()];
}

Value Graph::input(std::string_view name, const Type& type) {
  check_name(*this, "input", name);
  if (type.rank() > kMaxRank ||
      std::ranges::any_of(type.shape, [](int64_t size) { return size < kBatch; })) {
    fail(OAR_INVALID_ARGUMENT, "input: ", name, ": expected at most ", kMaxRank,
         " sizes, each the batch or 0 or more, got ", text_of(Option{"", type.shape}));
  }
  add_port(true, name, value_count());
  try {
    return add_node({Kind::kInput}, {type});
  } catch (...) {
    ports_.erase(ports_.find(name));
    inputs_.pop_back();
    throw;
  }
}

Value Graph::constant(const Tensor& tensor) {
  const int64_t size = size_of(tensor.dtype);
  auto data = std::make_shared<std::vector<std::byte>>(tensor.size() * size);
  const int64_t run = tensor.strides == dense_strides(tensor.shape) ? tensor.size() : 1;
  for (int64_t i = 0; i < tensor.size(); i += run) {
    std::memcpy(data->data() + i * size, tensor.element(i), run * size);
  }
  return add_node({.kind = Kind::kConstant, .data = std::move(data)},
                  {Type{tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}}});
}

Value Graph::scalar(double value, DType dtype) {
  auto data = std::make_shared<std::vector<std::byte>>(size_of(dtype));
  store_element(data->data(), dtype, value);
  return add_node({.kind = Kind::kConstant, .data = std::move(data)}, {Type{dtype, {}}});
}

Value Graph::add(std::string_view op, std::vector<Value> inputs, const Options& options) {
  Node node = node_for(op);
  try {
    if (inputs.size() > node.op->inputs.size()) {
      fail(OAR_INVALID_ARGUMENT, "inputs: expected at most ", node.op->inputs.size(), ", got ",
           inputs.size());
    }
    inputs.resize(node.op->inputs.size(), kAbsent);
    node.inputs = std::move(inputs);
    check_inputs(*this, node);
    const std::vector<std::optional<Type>> types =
        node.kind == Kind::kDeclared
            ? check_declared(*this, node, options)
            : std::vector<std::optional<Type>>{check_glue(*this, node, options)};
    return add_node(std::move(node), types);
  } catch (const Error& error) {
    fail(error.status(), op, ": ", error.what());
  }
}

Value Graph::result(Value first, std::string_view output) const {
  check_value("result: value", first);
  const Node& node = producer(first);
  if (node.op == nullptr) {
    fail(OAR_INVALID_ARGUMENT, "result: value: expected an op's output, got another value");
  }
  std::vector<std::string_view> names;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kAbsent) continue;
    names.push_back(node.op->outputs[i].name);
    if (names.back() == output) return node.outputs[i];
  }
  fail(OAR_INVALID_ARGUMENT, node.op->name, ": output: expected ", alternatives(names), ", got \"",
       output, '"');
}

std::vector<Value> Graph::gradients(Value of, Value upstream, std::span<const Value> wrt) {
  Node node = {Kind::kGradients, {of, upstream}};
  std::vector<std::optional<Type>> types;
  const auto check_float = [&](std::string_view argument, Value value) {
    check_value(concat("gradients: ", argument), value);
    if (is_float(type(value).dtype)) return;
    fail(OAR_INVALID_DTYPE, "gradients: ", argument, ": expected a float type, got ",
         text_of(type(value)));
  };
  check_float("of", of);
  for (const Value value : wrt) {
    check_float("wrt", value);
    node.inputs.push_back(value);
    types.emplace_back(type(value));
  }
  if (upstream != kAbsent) check_float("upstream", upstream);
  if (upstream != kAbsent ? type(upstream) != type(of)
                          : std::ranges::count(type(of).shape, 1) != type(of).rank()) {
    fail(OAR_INVALID_ARGUMENT, "gradients: upstream: expected ", text_of(type(of)),
         ", as `of` is, got ", upstream != kAbsent ? text_of(type(upstream)) : "none");
  }
  if (wrt.empty()) return {};
  // A dry run on the relevant part of the graph, so that an op that cannot be differentiated is
  // reported now and not when the graph is compiled.
  with_gradients(excerpt_for(node, types), Backward::kPlain);
  std::vector<Value> gradients(wrt.size());
  std::iota(gradients.begin(), gradients.end(), add_node(std::move(node), types));
  return gradients;
}

Graph Graph::excerpt_for(const Node& gradients,
                         const std::vector<std::optional<Type>>& types) const {
  Graph excerpt;
  std::unordered_map<Value, Value> renamed = {{kAbsent, kAbsent}};
  const auto copy = [&](Node node, const std::vector<std::optional<Type>>& output_types) {
    for (Value& input : node.inputs) {
      if (!renamed.contains(input))
        renamed[input] = excerpt.add_node({Kind::kInput}, {type(input)});
      input = renamed[input];
    }
    const std::vector<Value> outputs = std::exchange(node.outputs, {});
    excerpt.add_node(std::move(node), output_types);
    for (size_t i = 0; i < outputs.size(); ++i) {
      renamed[outputs[i]] = excerpt.nodes_.back().outputs[i];
    }
  };
  for (Node& node : nodes_between(wrt_of(gradients), gradients.inputs[0])) {
    std::vector<std::optional<Type>> output_types;
    for (const Value output : node.outputs) {
      output_types.push_back(output != kAbsent ? std::optional(type(output)) : std::nullopt);
    }
    copy(std::move(node), output_types);
  }
  copy(gradients, types);
  return excerpt;
}

std::vector<Node> Graph::nodes_between(std::span<const Value> wrt, Value of) const {
  int first = kNoReader;  // no node before it depends on `wrt`
  const auto reach_back_to = [&](std::span<const Value> values) {
    for (const Value value : values) first = std::min(first, values_[value].first_reader);
  };
  reach_back_to(wrt);
  std::vector<Node> found;
  std::set<int, std::greater<>> pending = {values_[of].node};
  while (!pending.empty() && *pending.begin() >= first) {
    const Node& node = found.emplace_back(nodes_[*pending.begin()]);
    pending.erase(pending.begin());
    // A kGradients node on the path must itself be expanded, which needs the nodes back to its own
    // `wrt` values.
    if (node.kind == Kind::kGradients) reach_back_to(wrt_of(node));
    for (const Value input : node.inputs) {
      if (input != kAbsent) pending.insert(values_[input].node);
    }
  }
  std::ranges::reverse(found);
  return found;
}

void Graph::output(std::string_view name, Value value) {
  check_name(*this, "output", name);
  check_value("output: value", value);
  add_port(false, name, value);
}

void Graph::add_port(bool is_input, std::string_view name, Value value) {
  std::vector<Port>& ports = is_input ? inputs_ : outputs_;
  ports.push_back({std::string(name), value});
  try {
    ports_.emplace(name, PortPlace{is_input, ports.size() - 1});
  } catch (...) {
    ports.pop_back();
    throw;
  }
}

std::optional<size_t> Graph::port_named(std::string_view name) const {
  const auto port = ports_.find(name);
  if (port == ports_.end()) return std::nullopt;
  return port->second.index + (port->second.is_input ? 0 : inputs_.size());
}

Options Graph::options_of(const Node& node) const {
  switch (node.kind) {
    case Kind::kDeclared: return unpack_options(node.op->options, node.options);
    case Kind::kReshape: return {{"shape", node.integers}};
    case Kind::kCast: return {{"dtype", std::string(name_of(type(node.outputs[0]).dtype))}};
    case Kind::kSum:
    case Kind::kSumGrad:
    case Kind::kMean:
    case Kind::kMeanGrad: {
      Options options = {{"axis", node.integers}};
      if (node.keepdims) options.push_back({"keepdims", 1});
      return options;
    }
    default: return {};
  }
}

void Graph::check_value(std::string_view argument, Value value) const {
  if (value >= 0 && value < value_count()) return;
  fail(OAR_INVALID_ARGUMENT, argument, ": expected a value of this graph, got ",
       value == kAbsent ? "none" : concat(value));
}

Graph Graph::without_nodes() const {
  Graph graph;
  graph.values_ = values_;
  for (ValueInfo& value : graph.values_) value.first_reader = kNoReader;
  graph.ports_ = ports_;
  graph.inputs_ = inputs_;
  graph.outputs_ = outputs_;
  return graph;
}

void Graph::append(Node node) {
  for (Value& input : node.inputs) input = current(input);
  const int index = static_cast<int>(nodes_.size());
  const Node& added = nodes_.emplace_back(std::move(node));
  for (const Value input : added.inputs) {
    if (input == kAbsent) continue;
    values_[input].first_reader = std::min(values_[input].first_reader, index);
  }
  for (const Value output : added.outputs) {
    if (output != kAbsent) values_[output].node = index;
  }
}

Value Graph::current(Value value) const {
  while (value != kAbsent && values_[value].replacement != kAbsent) {
    value = values_[value].replacement;
  }
  return value;
}

void Graph::update_outputs() {
  for (Port& port : outputs_) port.value = current(port.value);
}

Value Graph::add_node(Node node, const std::vector<std::optional<Type>>& types) {
  for (const std::optional<Type>& type : types) {
    if (type) sizes_at(*type, 1);  // refuses an overflow
  }
  const Value first = value_count();
  try {
    for (const std::optional<Type>& type : types) {
      node.outputs.push_back(type ? value_count() : kAbsent);
      if (type) values_.push_back({*type, 0});
    }
    append(std::move(node));
  } catch (...) {  // a failed allocation, too, leaves the graph as it was
    values_.erase(values_.begin() + first, values_.end());
    throw;
  }
  return nodes_.back().outputs[0];
}

}  // namespace oar::graph
