#include "graph/lowering/lowering.h"

#include "base/error.h"
#include "graph/lowering/call.h"

namespace oar::graph::lowering {
namespace {

const Rules& rules() {
  static const auto* const all = [] {
    auto* list = new Rules;
    add_activation_rules(*list);
    add_softmax_rules(*list);
    add_class_loss_rules(*list);
    add_elementwise_loss_rules(*list);
    add_ctc_rules(*list);
    add_ranking_loss_rules(*list);
    add_head_rules(*list);
    add_shard_rules(*list);
    return list;
  }();
  return *all;
}

// The result may have a wider dtype than the node's output. The caller casts it.
Expr lower_glue(const Node& node, const Type& result, const Expr& first, const Expr& last) {
  if (node.kind == Kind::kTranspose) return transpose(first);
  if (node.kind == Kind::kReshape) return reshape(first, result.shape);
  if (node.kind == Kind::kCast) return first;
  const Expr a = cast(first, compute_type(result.dtype));
  const Expr b = cast(last, compute_type(result.dtype));
  const Shape& axes = node.integers;
  const auto spread = [&](const Expr& x) {
    return broadcast(node.keepdims ? x : unsqueeze(x, axes), b);
  };
  switch (node.kind) {
    case Kind::kMatmul: return matmul(a, b);
    case Kind::kAdd: return a + b;
    case Kind::kSubtract: return a - b;
    case Kind::kMultiply: return a * b;
    case Kind::kDivide: return a / b;
    case Kind::kSum: return sum(a, axes, node.keepdims);
    case Kind::kMean: return sum(a, axes, node.keepdims) / count(a, axes);
    case Kind::kSumGrad: return spread(a);
    default: return spread(a / count(b, axes));
  }
}

// Lowers one node. `inputs` and the returned list both leave out absent operands.
std::vector<Expr> apply_rule(const Graph& graph, const Node& node,
                             const std::vector<Expr>& inputs) {
  if (node.kind != Kind::kDeclared) {
    const Type& type = graph.type(node.outputs[0]);
    return {cast(lower_glue(node, type, inputs.front(), inputs.back()), type.dtype)};
  }
  const auto rule = rules().find(node.op->name);
  if (rule == rules().end()) {
    fail(OAR_UNSUPPORTED, "expected an op that can be lowered to ONNX or OpenVINO, got one that ",
         "runs only on Oarlock's own kernels; compile the graph for the cpu");
  }
  std::vector<std::optional<Expr>> operands(node.op->operand_count());
  auto input = inputs.begin();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != kAbsent) operands[i] = *input++;
  }
  Call call(graph, node, operands);
  rule->second(call);
  std::vector<Expr> outputs;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kAbsent) continue;
    const std::optional<Expr>& output = operands[node.inputs.size() + i];
    if (!output) fail(OAR_INTERNAL_ERROR, "the lowering rule lacks ", node.op->outputs[i].name);
    outputs.push_back(*output);
  }
  return outputs;
}

template <class ExprOf>
std::vector<Expr> lower_node(const Graph& graph, const Node& node, const ExprOf& expr_of) {
  std::vector<Expr> inputs;
  for (const Value input : node.inputs) {
    if (input != kAbsent) inputs.push_back(expr_of(input));
  }
  try {
    return apply_rule(graph, node, inputs);
  } catch (const Error& error) {
    fail(error.status(), node.op->name, ": ", error.what());
  }
}

}  // namespace

Function lower(const Graph& graph) {
  Builder builder;
  std::vector<Expr> values(graph.value_count(), 0.0);
  for (const Port& port : graph.inputs()) {
    values[port.value] = builder.parameter(graph.type(port.value));
  }
  for (const Node& node : graph.nodes()) {
    if (node.kind == Kind::kConstant) {
      values[node.outputs[0]] = builder.constant(graph.type(node.outputs[0]), node.data);
    }
    if (node.op == nullptr) continue;
    const std::vector<Expr> results = lower_node(graph, node, [&](Value v) { return values[v]; });
    auto result = results.begin();
    for (const Value output : node.outputs) {
      if (output != kAbsent) values[output] = *result++;
    }
  }
  std::vector<Expr> results;
  for (const Port& port : graph.outputs()) results.push_back(values[port.value]);
  return builder.finish(results);
}

Function lower(const Graph& graph, const Node& node) {
  Builder builder;
  return builder.finish(
      lower_node(graph, node, [&](Value input) { return builder.parameter(graph.type(input)); }));
}

bool has_rule(std::string_view op) { return rules().contains(op); }

}  // namespace oar::graph::lowering
