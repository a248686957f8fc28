#include "ops/op.h"

#include "base/error.h"
#include "ops/table.h"

namespace oar {

int OpDecl::find_operand(Role role) const {
  for (int i = 0; i < operand_count(); ++i) {
    if (operand(i).role == role) return i;
  }
  return -1;
}

int OpDecl::find_gradient(int input) const {
  for (int i = input_count(); i < operand_count(); ++i) {
    if (operand(i).gradient_of == input) return i;
  }
  return -1;
}

int OpDecl::find_operand(std::string_view operand_name) const {
  for (int i = 0; i < operand_count(); ++i) {
    if (operand(i).name == operand_name) return i;
  }
  return -1;
}

const std::vector<OpDecl>& all_ops() {
  // Never destroyed: another thread may still be in a call while the process exits.
  static const auto* const ops = [] {
    auto* list = new std::vector<OpDecl>(declared_ops());
    int index = 0;
    for (OpDecl& op : *list) {
      op.index = index++;
      for (int i = 0; i < op.input_count(); ++i) {
        if (op.inputs[i].extent == Extent::kProjection) op.projection = i;
      }
    }
    return list;
  }();
  return *ops;
}

const OpDecl& find_op(std::string_view name) {
  for (const OpDecl& op : all_ops()) {
    if (op.name == name) return op;
  }
  std::vector<std::string_view> names;
  for (const OpDecl& op : all_ops()) names.emplace_back(op.name);
  fail(OAR_UNSUPPORTED, "op: expected ", alternatives(names), ", got \"", name, '"');
}

}  // namespace oar
