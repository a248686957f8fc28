// Reverse-mode differentiation. A declared op is differentiated by its gradient op, whose operands
// `link_gradient` matches to its own. The rules for the glue ops are written here.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "graph/passes.h"

namespace oar::graph {
namespace {

class Derivation {
 public:
  Derivation(Graph& graph, Backward style) : graph_(graph), style_(style) {}

  std::vector<Value> run(Value of, Value upstream, std::span<const Value> wrt) {
    const std::vector<Node> forward = graph_.nodes_between(wrt, of);
    varies_.insert(wrt.begin(), wrt.end());
    for (const Node& node : forward) {
      if (!has_varying_input(node)) continue;
      for (const Value output : node.outputs) {
        if (output != kAbsent && is_float(graph_.type(output).dtype)) varies_.insert(output);
      }
    }
    gradient_[of] = upstream != kAbsent ? upstream : (one_ = filled(1, of));
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile std::views::reverse
    for (auto node = forward.rbegin(); node != forward.rend(); ++node) {
      const auto reached = [&](Value output) { return gradient(output) != kAbsent; };
      if (!has_varying_input(*node) || std::ranges::none_of(node->outputs, reached)) continue;
      node->kind == Kind::kDeclared ? through_declared(*node) : through_glue(*node);
    }
    std::vector<Value> results;
    for (const Value value : wrt) {
      if (gradient(value) == kAbsent) {
        fail(OAR_INVALID_ARGUMENT, "wrt: expected values that `of` has a gradient for, got ",
             text_of(graph_.type(value)), " at position ", results.size(), ", which it has not");
      }
      results.push_back(gradient(value));
    }
    return results;
  }

 private:
  Value gradient(Value value) const {
    const auto found = gradient_.find(value);
    return found != gradient_.end() ? found->second : kAbsent;
  }
  Shape shape(Value value) const { return graph_.type(value).shape; }

  // Whether this input of the node needs a gradient. A distillation teacher never does, as it is
  // frozen. Nor does the x of sum_grad and mean_grad, which read only its shape.
  bool wants(const Node& node, int input) const {
    if (!varies_.contains(node.inputs[input])) return false;
    if (node.kind == Kind::kSumGrad || node.kind == Kind::kMeanGrad) return input == 0;
    return !node.op->inputs[input].constant;
  }

  bool has_varying_input(const Node& node) const {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (wants(node, i)) return true;
    }
    return false;
  }

  Value filled(double number, Value like) {
    const Value scalar = graph_.scalar(number, graph_.type(like).dtype);
    return shape(like).empty() ? scalar : graph_.add("sum_grad", {scalar, like});
  }

  Value reshaped(Value value, Shape sizes) {
    if (shape(value) == sizes) return value;
    for (int64_t& size : sizes) size = std::max<int64_t>(size, -1);
    return graph_.add("reshape", {value}, {{"shape", sizes}});
  }

  // Adds a term to the gradient of `value`. The term is first summed over any dimensions along
  // which `value` was broadcast, and cast to its dtype.
  void contribute(Value value, Value term) {
    const Type type = graph_.type(value);
    if (const int extra = graph_.type(term).rank() - type.rank(); extra > 0) {
      term = graph_.add("sum", {term}, {{"axis", axes_from(0, extra)}});
    } else if (extra < 0) {
      term = reshaped(term, type.shape);  // the value has one element, but a higher rank
    }
    Shape stretched;
    for (int d = 0; d < type.rank(); ++d) {
      if (type.shape[d] != shape(term)[d]) stretched.push_back(d);
    }
    if (!stretched.empty())
      term = graph_.add("sum", {term}, {{"axis", stretched}, {"keepdims", 1}});
    if (graph_.type(term).dtype != type.dtype) {
      term = graph_.add("cast", {term}, {{"dtype", std::string(name_of(type.dtype))}});
    }
    const Value total = gradient(value);
    gradient_[value] = total == kAbsent ? term : graph_.add("add", {total, term});
  }

  void through_glue(const Node& node) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (wants(node, i)) contribute(node.inputs[i], glue_term(node, i));
    }
  }

  Value glue_term(const Node& node, int input) {
    const Value upstream = gradient(node.outputs[0]);
    const Value a = node.inputs.front();
    const Value b = node.inputs.back();
    const auto op = [&](std::string_view name, std::vector<Value> inputs) {
      return graph_.add(name, std::move(inputs));
    };
    const auto negated = [&](Value value) {
      return op("multiply", {value, graph_.scalar(-1, graph_.type(value).dtype)});
    };
    const auto as_matrix = [&](Value value) {
      return shape(value).size() == 2 ? value : reshaped(value, rows_of(shape(value)));
    };
    const Options options = graph_.options_of(node);
    switch (node.kind) {
      case Kind::kMatmul:
        return input == 0 ? op("matmul", {upstream, op("transpose", {b})})
                          : op("matmul", {op("transpose", {as_matrix(a)}), as_matrix(upstream)});
      case Kind::kTranspose: return op("transpose", {upstream});
      case Kind::kSubtract: return input == 0 ? upstream : negated(upstream);
      case Kind::kMultiply: return op("multiply", {upstream, input == 0 ? b : a});
      case Kind::kDivide: {
        const Value quotient = op("divide", {upstream, b});
        return input == 0 ? quotient : negated(op("multiply", {quotient, node.outputs[0]}));
      }
      case Kind::kSum: return graph_.add("sum_grad", {upstream, a}, options);
      case Kind::kMean: return graph_.add("mean_grad", {upstream, a}, options);
      case Kind::kSumGrad: return graph_.add("sum", {upstream}, options);
      case Kind::kMeanGrad: return graph_.add("mean", {upstream}, options);
      case Kind::kReshape: return reshaped(upstream, shape(a));
      default: return upstream;  // add and cast
    }
  }

  static Shape rows_of(const Shape& sizes) {
    int64_t rows = 1;  // negative if a size is open
    for (size_t d = 0; d + 1 < sizes.size(); ++d) rows *= sizes[d];
    return {rows, sizes.back()};
  }

  void through_declared(const Node& node) {
    const OpDecl& op = *node.op;
    if (op.gradient.empty()) {
      fail(OAR_UNSUPPORTED, op.name, ": expected an op that has a gradient, got one without",
           op.forward.empty() ? "" : "; there are no second derivatives");
    }
    check_links(node, find_op(op.gradient).links);
    if (style_ == Backward::kEarly && take_early(node)) return;
    const OpDecl& backward =
        find_op(saves_softmax(node) ? "cross_entropy_grad_from_softmax" : op.gradient);
    const std::vector<GradientLink>& links = backward.links;
    std::vector<Value> inputs;
    for (int i = 0; i < backward.input_count(); ++i) {
      const Value source = node.operand(links[i].forward_operand);
      const bool saved = links[i].kind == GradientLink::Kind::kSaved;
      // The saved statistics only speed up the gradient. Empty rows have nothing to speed up, and
      // there may be too many of them to store statistics for.
      const bool useless = backward.inputs[i].role == Role::kStats && has_empty_rows(node);
      inputs.push_back(useless ? kAbsent : (saved ? source : gradient(source)));
      if (inputs[i] == kAbsent && !backward.inputs[i].optional) inputs[i] = filled(0, source);
    }
    const Value first = graph_.add(backward.name, inputs, graph_.options_of(node));
    for (int i = backward.input_count(); i < backward.operand_count(); ++i) {
      const int input = links[i].forward_operand;
      if (!wants(node, input)) continue;
      contribute(node.inputs[input], graph_.result(first, backward.operand(i).name));
    }
  }

  bool has_empty_rows(const Node& node) const {
    return std::ranges::count(shape(node.inputs[node.op->primary]), 0) > 0;
  }

  // Throws if a gradient must flow through an operand that the gradient op does not cover. It must
  // never silently become zero.
  void check_links(const Node& node, const std::vector<GradientLink>& links) const {
    const OpDecl& op = *node.op;
    for (int i = 0; i < op.operand_count(); ++i) {
      const bool is_input = i < op.input_count();
      if (is_input ? !wants(node, i) : gradient(node.outputs[i - op.input_count()]) == kAbsent) {
        continue;
      }
      const auto linked = [&](const GradientLink& link) {
        return link.forward_operand == i && link.kind != GradientLink::Kind::kSaved;
      };
      if (std::ranges::any_of(links, linked)) continue;
      fail(OAR_UNSUPPORTED, op.name, ": ", op.operand(i).name,
           ": expected a value that needs no gradient, as the op has none for it, got one that "
           "does");
    }
  }

  // Some losses can output their inputs' gradients in the forward pass, for an upstream of 1. Uses
  // those and returns true, if they cover every gradient that is needed.
  bool take_early(const Node& node) {
    if (one_ == kAbsent || gradient(node.outputs[0]) != one_) return false;
    for (size_t i = 1; i < node.outputs.size(); ++i) {
      if (gradient(node.outputs[i]) != kAbsent) return false;
    }
    std::vector<std::pair<Value, Value>> terms;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!wants(node, i)) continue;
      const Value early = node.operand(node.op->find_gradient(i));
      if (early == kAbsent) return false;
      terms.emplace_back(node.inputs[i], early);
    }
    for (const auto& [input, early] : terms) contribute(input, early);
    return true;
  }

  // Whether cross-entropy's gradient can be computed from its saved softmax. A 16-bit softmax is
  // too imprecise for that, and both a softcap's derivative and the target's gradient need the
  // logits.
  bool saves_softmax(const Node& node) const {
    if (style_ != Backward::kFromSoftmax || node.op->name != "cross_entropy") return false;
    if (has_empty_rows(node)) return false;
    return size_of(graph_.type(node.inputs[0]).dtype) > 2 &&
           node.options.get<oar_cross_entropy_options>(0).softcap == 0 &&
           !wants(node, node.op->find_operand(Role::kTarget));
  }

  Graph& graph_;
  Backward style_;
  std::unordered_set<Value> varies_;  // the values that depend on any of `wrt`
  std::unordered_map<Value, Value> gradient_;
  Value one_ = kAbsent;  // the upstream gradient, if none was given
};

// Merges the kGradients nodes that differentiate the same value with the same upstream gradient.
// Gradients that were asked for one at a time then share one backward pass.
std::map<std::pair<Value, Value>, Node> merged_requests(const Graph& graph) {
  std::map<std::pair<Value, Value>, Node> requests;
  for (const Node& node : graph.nodes()) {
    if (node.kind != Kind::kGradients) continue;
    const auto [request, is_new] = requests.try_emplace({node.inputs[0], node.inputs[1]}, node);
    if (is_new) continue;
    Node& merged = request->second;
    merged.inputs.insert(merged.inputs.end(), node.inputs.begin() + 2, node.inputs.end());
    merged.outputs.insert(merged.outputs.end(), node.outputs.begin(), node.outputs.end());
  }
  return requests;
}

}  // namespace

Graph with_gradients(const Graph& graph, Backward style) {
  auto requests = merged_requests(graph);
  Graph result = graph.without_nodes();
  for (Node node : graph.nodes()) {
    if (node.kind != Kind::kGradients) {
      result.append(std::move(node));
      continue;
    }
    auto request = requests.extract({node.inputs[0], node.inputs[1]});
    if (request.empty()) continue;  // an earlier node has derived these too
    node = std::move(request.mapped());
    for (Value& input : node.inputs) input = result.current(input);
    try {
      const std::vector<Value> gradients =
          Derivation(result, style)
              .run(node.inputs[0], node.inputs[1], std::span(node.inputs).subspan(2));
      for (size_t i = 0; i < gradients.size(); ++i) result.replace(node.outputs[i], gradients[i]);
    } catch (const Error& error) {
      fail(error.status(), "gradients: ", error.what());
    }
  }
  result.update_outputs();
  return result;
}

}  // namespace oar::graph
