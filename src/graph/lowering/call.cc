#include "graph/lowering/call.h"

#include <algorithm>
#include <bit>

namespace oar::graph::lowering {

Call::Call(const Graph& graph, const Node& node, std::vector<std::optional<Expr>>& operands)
    : graph_(graph),
      node_(node),
      operands_(operands),
      dtype_(compute_type(graph.type(node.inputs[node.op->primary]).dtype)) {}

bool Call::has(std::string_view input) const {
  const int i = node_.op->find_operand(input);
  return i >= 0 && i < node_.op->input_count() && operands_[i].has_value();
}

Expr Call::raw(std::string_view input) const {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a rule's slip becomes an internal error
  return operands_.at(node_.op->find_operand(input)).value();
}

Expr Call::get(std::string_view input) const {
  const Expr value = cast(raw(input), dtype_);
  const Extent extent = node_.op->operand(node_.op->find_operand(input)).extent;
  const bool single =
      extent == Extent::kScalar || (extent == Extent::kLoss && reduction() != OAR_REDUCTION_NONE);
  return single ? reshape(value, {}) : value;
}

Expr Call::get_or(std::string_view input, double absent) const {
  return has(input) ? get(input) : absent;
}

bool Call::wants(std::string_view output) const {
  const int i = node_.op->find_operand(output);
  return i >= node_.op->input_count() && node_.operand(i) != kAbsent;
}

void Call::set(std::string_view output, const Expr& value) {
  if (!wants(output)) return;
  const int i = node_.op->find_operand(output);
  const Type& type = graph_.type(node_.operand(i));
  Expr result = value.is_number() ? primary().builder().typed(value, dtype_) : value;
  if (result.shape() != type.shape) {
    result = type.shape == primary().shape() ? broadcast(result, primary()) : result;
    result = reshape(result, type.shape);
  }
  operands_[i] = cast(result, type.dtype);
}

bool Call::has_option(std::string_view option) const {
  const std::vector<OptionDecl>& fields = node_.op->options.fields();
  return std::ranges::find(fields, option, &OptionDecl::name) != fields.end();
}

double Call::real(std::string_view option, double absent) const {
  return std::bit_cast<double>(integer(option, std::bit_cast<int64_t>(absent)));
}

int64_t Call::integer(std::string_view option, int64_t absent) const {
  const std::vector<OptionDecl>& fields = node_.op->options.fields();
  const auto field = std::ranges::find(fields, option, &OptionDecl::name);
  return field != fields.end() ? node_.options.get<int64_t>(field->offset) : absent;
}

Rows::Rows(const Call& call, const Expr& like)
    : like_(full(like)), axis_(static_cast<int>(call.integer("axis", -1))) {
  if (axis_ < 0) axis_ += like_.rank();
}

Expr Rows::per_row(const Expr& operand) const {
  const bool lacks_axis = !operand.is_number() && operand.rank() == like_.rank() - 1;
  return lacks_axis ? unsqueeze(operand, {axis_}) : operand;
}

Expr Rows::per_class(const Expr& vector) const {
  return vector.is_number() ? vector : unsqueeze(vector, axes_from(1, like_.rank() - axis_));
}

Expr Rows::rows() const {
  Shape others = axes_from(0, like_.rank());
  others.erase(others.begin() + axis_);
  return count(like_, others);
}

Classes::Classes(const Rows& rows, const Expr& given, DType dtype)
    : safe(select(given < cast(rows.classes(), DType::kI64), at_least(given, 0), 0)),
      poison(select(equal(safe, given), 0, kNaN, dtype)) {}

}  // namespace oar::graph::lowering
