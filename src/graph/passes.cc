#include "graph/passes.h"

#include <algorithm>

#include "base/error.h"

namespace oar::graph {
namespace {

// Removes what no graph output needs. With `keep_optional`, declared ops keep their unread optional
// outputs, which gradients that are derived later may need.
Graph prune(const Graph& graph, bool keep_optional) {
  std::vector<bool> live(graph.value_count());
  for (const Port& port : graph.outputs()) live[port.value] = true;
  const auto is_live = [&](Value value) { return value != kAbsent && live[value]; };
  std::vector<Node> kept;
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile std::views::reverse
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (node->kind != Kind::kInput && std::ranges::none_of(node->outputs, is_live)) continue;
    Node& copy = kept.emplace_back(*node);
    if (copy.kind == Kind::kGradients) {
      copy.inputs.resize(2);
      copy.outputs.clear();
    }
    for (size_t i = 0; i < node->outputs.size(); ++i) {
      if (copy.kind == Kind::kGradients && is_live(node->outputs[i])) {
        copy.inputs.push_back(node->inputs[2 + i]);
        copy.outputs.push_back(node->outputs[i]);
      } else if (copy.kind == Kind::kDeclared && !is_live(node->outputs[i])) {
        if (!keep_optional && copy.op->outputs[i].optional) copy.outputs[i] = kAbsent;
      }
    }
    for (const Value input : copy.inputs) {
      if (input != kAbsent) live[input] = true;
    }
  }
  Graph result = graph.without_nodes();
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile std::views::reverse
  for (auto node = kept.rbegin(); node != kept.rend(); ++node) result.append(std::move(*node));
  return result;
}

Graph fused_losses(const Graph& graph) {
  if (graph.outputs().empty()) {
    fail(OAR_INVALID_ARGUMENT, "graph: expected at least one output, got none");
  }
  return prune(with_cross_entropy(prune(graph, true)), true);
}

}  // namespace

Graph pruned(const Graph& graph) { return prune(graph, false); }

Graph prepared_for_kernels(const Graph& graph) {
  return pruned(with_gradients(prune(with_head(fused_losses(graph)), true), Backward::kEarly));
}

// This skips with_head: lowering would split the fused op into a matmul and a cross-entropy again.
Graph prepared_for_lowering(const Graph& graph) {
  return pruned(with_gradients(fused_losses(graph), Backward::kFromSoftmax));
}

}  // namespace oar::graph
