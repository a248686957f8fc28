#include "backends/reference/backend.h"

#include "backends/reference/families.h"
#include "backends/reference/glue.h"
#include "ops/domain.h"
#include "platform/default_float_mode.h"

namespace oar::reference {
namespace {

const Definitions& definitions() {
  // Never destroyed: another thread may still be in a call while the process exits.
  static const auto* const ops = [] {
    auto* list = new Definitions;
    define_activations(*list);
    define_softmax(*list);
    define_cross_entropy(*list);
    define_pointwise_losses(*list);
    define_class_losses(*list);
    define_ctc(*list);
    define_ranking_losses(*list);
    define_head(*list);
    define_shards(*list);
    define_decoding(*list);
    return list;
  }();
  return *ops;
}

// An empty tensor can still have a huge number of rows, which would take long to loop over.
bool has_output_elements(const Arguments& arguments) {
  for (int i = arguments.op.input_count(); i < arguments.op.operand_count(); ++i) {
    if (arguments.has(i) && arguments[i].size() > 0) return true;
  }
  return false;
}

oar_status run(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  const DefaultFloatMode mode;
  check_domains(arguments);
  if (has_output_elements(arguments)) definitions().at(arguments.op.name)(Call(arguments));
  return OAR_OK;
}

}  // namespace

Backend backend() {
  Provider provider = {"libm", {}, make_matmul(), make_glue()};
  for (const auto& [name, definition] : definitions()) {
    for (const DType dtype : kFloatTypes) {
      provider.kernels.push_back({name, dtype, LoopShape::kStrided, run});
    }
  }
  const char* description = kIsWiderThanFloat64
                                ? "slow and exact: long double, rounded once"
                                : "slow: double, rounded once, so not exact for float64";
  return {"reference", description, OAR_DEVICE_CPU, {provider}};
}

}  // namespace oar::reference
