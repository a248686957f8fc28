#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/activations.cc"
#include "backends/cpu/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#include "backends/cpu/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// For an op whose inputs are the formula's arguments, in order.
template <const Formula& kFormula>
oar_status pointwise(const KernelCall& call) {
  run_map(call, Sources(call.arguments).all(), {{&kFormula, call.arguments.op.input_count()}});
  return OAR_OK;
}

template <const Formula& kExact, const Formula& kTanh>
oar_status gelu_in_either_form(const KernelCall& call) {
  const bool exact = call.arguments.options<oar_gelu_options>().approximate == OAR_GELU_EXACT;
  return exact ? pointwise<kExact>(call) : pointwise<kTanh>(call);
}

void add_activations(std::vector<Kernel>& kernels) {
  add_map(kernels, "relu", pointwise<OAR_COMPILED_AS_COPY(relu)>);
  add_map(kernels, "relu_grad", pointwise<OAR_COMPILED(relu_grad)>);
  add_map(kernels, "tanh", pointwise<OAR_COMPILED(tanh)>);
  add_map(kernels, "tanh_grad", pointwise<OAR_COMPILED(tanh_grad)>);
  add_map(kernels, "sigmoid", pointwise<OAR_COMPILED(sigmoid)>);
  add_map(kernels, "sigmoid_grad", pointwise<OAR_COMPILED(sigmoid_grad)>);
  add_map(kernels, "silu", pointwise<OAR_COMPILED(silu)>);
  add_map(kernels, "silu_grad", pointwise<OAR_COMPILED(silu_grad)>);
  add_map(kernels, "gelu", gelu_in_either_form<OAR_COMPILED(gelu), OAR_COMPILED(gelu_tanh)>);
  add_map(kernels, "gelu_grad",
          gelu_in_either_form<OAR_COMPILED(gelu_grad), OAR_COMPILED(gelu_tanh_grad)>);
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kActivations = OAR_FOR_EACH_TARGET(add_activations);
}
#endif
