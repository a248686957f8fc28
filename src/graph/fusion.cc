#include <algorithm>

#include "graph/passes.h"

namespace oar::graph {
namespace {

// Copies a graph, and lets `fuse` replace each node of the op `root` with a fused op. The earlier
// nodes that the fused op absorbs stay in the copy, unread, until pruning removes them.
class Fuser {
 public:
  explicit Fuser(const Graph& source)
      : source_(source), result_(source.without_nodes()), readers_(source.value_count()) {
    for (const Port& port : source.outputs()) ++readers_[port.value];
    for (const Node& node : source.nodes()) {
      for (const Value input : node.inputs) {
        if (input != kAbsent) ++readers_[input];
      }
    }
  }

  Graph run(std::string_view root, bool (Fuser::*fuse)(const Node&)) && {
    for (const Node& node : source_.nodes()) {
      if (node.op == nullptr || node.op->name != root || !(this->*fuse)(node)) result_.append(node);
    }
    result_.update_outputs();
    return std::move(result_);
  }

  bool fuse_cross_entropy(const Node& nll) {
    const Node* log_softmax = absorbable(nll.inputs[0], "log_softmax");
    if (log_softmax == nullptr || axis_of(*log_softmax) != axis_of(nll)) return false;
    if (!only_reads(nll, {"loss"})) return false;
    Options options = source_.options_of(nll);
    options.push_back({"axis", axis_of(nll)});
    take_place(nll, result_.add("cross_entropy",
                                {log_softmax->inputs[0], nll.operand(Role::kTarget),
                                 nll.operand(Role::kWeight), nll.operand(Role::kDivisor)},
                                options));
    return true;
  }

  bool fuse_head(const Node& loss) {
    Value logits = loss.inputs[0];
    const Shape shape = source_.type(logits).shape;
    if (shape.empty() || axis_of(loss) != std::ssize(shape) - 1) return false;
    if (is_float(source_.type(loss.operand(Role::kTarget)).dtype)) return false;
    if (!only_reads(loss, {"loss", "stats"})) return false;

    const Node* reshape = absorbable(logits, "reshape");
    if (reshape != nullptr) logits = reshape->inputs[0];
    Value bias = kAbsent;
    if (const Node* add = absorbable(logits, "add")) {
      const int side = absorbable(add->inputs[0], "matmul") != nullptr ? 0 : 1;
      logits = add->inputs[side];
      bias = add->inputs[1 - side];
    }
    const Node* product = absorbable(logits, "matmul");
    if (product == nullptr) return false;
    const Shape& matrix = source_.type(product->inputs[1]).shape;
    if (matrix[1] != shape.back()) return false;
    if (bias != kAbsent && source_.type(bias).shape != Shape{shape.back()}) return false;

    Value input = product->inputs[0];
    if (reshape != nullptr) {
      if (matrix[0] <= 0 || matrix[1] <= 0) return false;
      Shape sizes = reshape->integers;
      sizes.back() = matrix[0];
      input = result_.add("reshape", {input}, {{"shape", sizes}});
    }
    const Node* transpose = absorbable(product->inputs[1], "transpose");
    const Value weight = transpose != nullptr ? transpose->inputs[0]
                                              : result_.add("transpose", {product->inputs[1]});
    Options options = source_.options_of(loss);
    std::erase_if(options, [](const Option& option) { return option.name == "axis"; });
    take_place(loss, result_.add("linear_cross_entropy",
                                 {input, weight, loss.operand(Role::kTarget), bias,
                                  loss.operand(Role::kWeight), loss.operand(Role::kDivisor)},
                                 options));
    return true;
  }

 private:
  // The node that makes `value`, if it is that op and nothing else reads the value.
  const Node* absorbable(Value value, std::string_view op) const {
    const Node& node = source_.producer(value);
    return readers_[value] == 1 && node.op != nullptr && node.op->name == op ? &node : nullptr;
  }

  bool only_reads(const Node& node, const std::vector<std::string_view>& outputs) const {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kAbsent || readers_[node.outputs[i]] == 0) continue;
      if (std::ranges::find(outputs, node.op->outputs[i].name) == outputs.end()) return false;
    }
    return true;
  }

  int64_t axis_of(const Node& node) const {
    const int64_t axis = node.op->options.read(Shared::kAxis, node.options, 0);
    return axis < 0 ? axis + std::max(source_.type(node.inputs[0]).rank(), 1) : axis;
  }

  void take_place(const Node& node, Value fused) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kAbsent || readers_[node.outputs[i]] == 0) continue;
      result_.replace(node.outputs[i], result_.result(fused, node.op->outputs[i].name));
    }
  }

  const Graph& source_;
  Graph result_;
  std::vector<int> readers_;
};

}  // namespace

Graph with_cross_entropy(const Graph& graph) {
  return Fuser(graph).run("nll_loss", &Fuser::fuse_cross_entropy);
}

Graph with_head(const Graph& graph) { return Fuser(graph).run("cross_entropy", &Fuser::fuse_head); }

}  // namespace oar::graph
