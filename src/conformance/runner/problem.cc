#include "conformance/runner/problem.h"

#include "base/error.h"
#include "runtime/dispatch.h"

namespace oar::conformance {
namespace {

std::string option_text(const OptionDecl& field, const OptionValues& values) {
  const auto integer = values.get<int64_t>(field.offset);
  switch (field.kind) {
    case OptionDecl::Kind::kChoice: return std::string(field.choices[integer]);
    case OptionDecl::Kind::kInteger:
    case OptionDecl::Kind::kOptionalInteger:
    case OptionDecl::Kind::kFlag: return concat(integer);
    default: return number_text(values.get<double>(field.offset));
  }
}

}  // namespace

Arguments Problem::bind() const {
  const std::vector<const oar_tensor*> views = views_of(operands);
  Arguments arguments(op, views, &options);
  arguments.bind_outputs(std::span(views).subspan(op.input_count()));
  return arguments;
}

Problem Problem::widened() const {
  Problem wide = *this;
  for (int i = 0; i < op.operand_count(); ++i) {
    if (operands[i] == nullptr) continue;
    const Buffer& narrow = *operands[i];
    const DType dtype = is_float(narrow.dtype()) ? DType::kF64 : narrow.dtype();
    wide.operands[i] = std::make_shared<Buffer>(dtype, narrow.tensor().shape);
    if (i < op.input_count()) wide.operands[i]->assign(narrow.values());
  }
  return wide;
}

void Problem::run_reference(const Registry& registry) const {
  const Arguments arguments = bind();
  Launch(registry, arguments, "reference", nullptr).run(nullptr, nullptr, nullptr, 0);
}

std::string Problem::describe() const {
  std::string text;
  for (int i = 0; i < op.operand_count(); ++i) {
    if (operands[i] == nullptr) continue;
    const Buffer& buffer = *operands[i];
    const auto first = std::ranges::find(operands, operands[i]) - operands.begin();
    text += concat(text.empty() ? "" : ", ", op.operand(i).name, " ");
    text += first < i ? concat("over ", op.inputs[first].name)
                      : concat(name_of(buffer.dtype()), buffer.tensor().shape, " ",
                               name_of(buffer.layout()));
  }
  for (const OptionDecl& field : op.options.fields()) {
    const std::string value = option_text(field, options);
    if (value == option_text(field, op.options.defaults())) continue;
    text += concat(", ", field.name, "=", value);
  }
  return text;
}

const OpDecl& forward_of(const OpDecl& op) {
  return find_op(op.forward.empty() ? op.name : op.forward);
}

}  // namespace oar::conformance
