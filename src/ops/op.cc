#include "ops/op.h"

#include "base/error.h"
#include "ops/families.h"

namespace oar {

int OpDecl::find_operand(std::string_view operand_name) const {
  for (int i = 0; i < operand_count(); ++i) {
    if (operand(i).name == operand_name) return i;
  }
  return -1;
}

const std::vector<OpDecl>& all_ops() {
  // Never destroyed: another thread may still be in a call while the process exits.
  static const auto* const ops = [] {
    auto* list = new std::vector<OpDecl>;
    declare_activations(*list);
    declare_softmax(*list);
    declare_cross_entropy(*list);
    declare_pointwise_losses(*list);
    declare_class_losses(*list);
    declare_head(*list);
    declare_shards(*list);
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

std::vector<GradientLink> link_gradient(const OpDecl& forward, const OpDecl& gradient) {
  constexpr std::string_view kUpstreamSuffix = "_upstream";
  std::vector<GradientLink> links;
  for (int i = 0; i < gradient.operand_count(); ++i) {
    std::string_view name = gradient.operand(i).name;
    auto kind = GradientLink::Kind::kUpstream;
    if (i >= gradient.input_count()) {
      kind = GradientLink::Kind::kGradient;
      name.remove_prefix(kGradientPrefix.size());
    } else if (name == "upstream") {
      name = forward.outputs.front().name;
    } else if (name.ends_with(kUpstreamSuffix)) {
      name.remove_suffix(kUpstreamSuffix.size());
    } else {
      kind = GradientLink::Kind::kSaved;
    }
    const int source = forward.find_operand(name);
    if (source < 0) {
      fail(OAR_INTERNAL_ERROR, gradient.name, ": ", forward.name, " has no operand ", name);
    }
    links.push_back({kind, source});
  }
  return links;
}

}  // namespace oar
