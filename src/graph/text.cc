#include "graph/text.h"

#include <algorithm>

#include "base/error.h"
#include "graph/passes.h"

namespace oar::graph {
namespace {

std::string joined(const std::vector<std::string>& parts, std::string_view separator = ", ") {
  std::string text;
  for (const std::string& part : parts) text += concat(text.empty() ? "" : separator, part);
  return text;
}

// A graph with its gradients derived, and a name for each value that is worth showing.
class Listing {
 public:
  explicit Listing(const Graph& source)
      : graph_(with_gradients(source, Backward::kPlain)), names_(graph_.value_count()) {
    std::vector<bool> shown(graph_.value_count());
    for (const Node& node : source.nodes()) {
      if (node.kind != Kind::kGradients) continue;
      for (const Value gradient : node.outputs) shown[graph_.current(gradient)] = true;
    }
    for (const Node& node : graph_.nodes()) {
      for (const Value input : node.inputs) {
        if (input != kAbsent) shown[input] = true;
      }
    }
    for (const std::vector<Port>* ports : {&graph_.inputs(), &graph_.outputs()}) {
      for (const Port& port : *ports) {
        if (names_[port.value].empty()) names_[port.value] = port.name;
        shown[port.value] = true;
      }
    }
    int count = 0;
    for (const Node& node : graph_.nodes()) {
      const auto is_shown = [&](Value value) { return value != kAbsent && shown[value]; };
      if (std::ranges::none_of(node.outputs, is_shown)) shown[node.outputs[0]] = true;
      for (const Value value : node.outputs) {
        if (is_shown(value) && names_[value].empty()) names_[value] = concat('%', count++);
      }
    }
  }

  std::string text() const {
    std::string text;
    for (const Node& node : graph_.nodes()) {
      std::vector<std::string> results;
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const Value value = node.outputs[i];
        if (value == kAbsent || names_[value].empty()) continue;
        const std::string role = i > 0 ? concat(" (", node.op->outputs[i].name, ')') : "";
        results.push_back(concat(names_[value], role, ": ", text_of(graph_.type(value))));
      }
      std::vector<std::string> arguments;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kAbsent) continue;
        const OperandDecl& operand = node.op->inputs[i];
        const bool in_place = arguments.size() == i && !operand.optional;
        arguments.push_back((in_place ? "" : concat(operand.name, '=')) + names_[node.inputs[i]]);
      }
      for (std::string& option : options(node)) arguments.push_back(std::move(option));
      text += concat(joined(results), " = ", title(node), '(', joined(arguments), ")\n");
    }
    std::vector<std::string> outputs;
    for (const auto& [name, value] : graph_.outputs()) {
      outputs.push_back(name == names_[value] ? name : concat(name, '=', names_[value]));
    }
    return outputs.empty() ? text : concat(text, "return ", joined(outputs), '\n');
  }

  std::string graphviz() const {
    std::string text = "digraph {\n  node [shape=box, style=rounded];\n";
    const auto id = [&](const Node& node) { return concat('n', &node - graph_.nodes().data()); };
    const auto edge = [&](Value value, const std::string& to) {
      const Node& from = graph_.producer(value);
      const auto i = std::ranges::find(from.outputs, value) - from.outputs.begin();
      const std::string role = i > 0 ? concat(from.op->outputs[i].name, ": ") : "";
      text += concat("  ", id(from), " -> ", to,
                     " [label=", quote(role + text_of(graph_.type(value))), "];\n");
    };
    for (const Node& node : graph_.nodes()) {
      std::vector<std::string> lines = options(node);
      const bool is_input = node.kind == Kind::kInput;
      lines.insert(lines.begin(), is_input ? names_[node.outputs[0]] : title(node));
      text += concat("  ", id(node), " [label=", quote(joined(lines, "\n")),
                     is_input ? ", shape=ellipse" : "", "];\n");
      for (const Value input : node.inputs) {
        if (input != kAbsent) edge(input, id(node));
      }
    }
    int count = 0;
    for (const auto& [name, value] : graph_.outputs()) {
      const std::string output = concat("output", count++);
      text += concat("  ", output, " [label=", quote(name), ", shape=ellipse, peripheries=2];\n");
      edge(value, output);
    }
    return text + "}\n";
  }

 private:
  static std::string title(const Node& node) {
    if (node.op != nullptr) return node.op->name;
    return node.kind == Kind::kInput ? "input" : "constant";
  }

  std::vector<std::string> options(const Node& node) const {
    std::vector<std::string> texts;
    if (node.kind == Kind::kConstant) {
      const Type& type = graph_.type(node.outputs[0]);
      const bool single = std::ssize(*node.data) == size_of(type.dtype);
      texts.push_back(single ? concat(load_element(node.data->data(), type.dtype)) : "...");
    }
    for (const Option& option : graph_.options_of(node)) {
      texts.push_back(concat(option.name, '=', text_of(option)));
    }
    return texts;
  }

  static std::string quote(std::string_view label) {
    std::string text = "\"";
    for (const char c : label) {
      if (c == '"' || c == '\\' || c == '\n') text += '\\';
      text += c == '\n' ? 'n' : c;
    }
    return text + '"';
  }

  Graph graph_;
  std::vector<std::string> names_;
};

}  // namespace

std::string to_text(const Graph& graph) { return Listing(graph).text(); }
std::string to_graphviz(const Graph& graph) { return Listing(graph).graphviz(); }

}  // namespace oar::graph
