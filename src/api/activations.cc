// The activations' C entry points.
#include "api/call.h"

using oar::api::call;

// An op of one input, and its gradient op, which takes x or y as `saved`.
// NOLINTBEGIN(bugprone-macro-parentheses): `saved` names a parameter
#define OAR_UNARY(op, saved)                                                                  \
  oar_status oar_##op(const oar_context* context, const oar_tensor* x, const oar_tensor* y) { \
    return call<#op>(context, {x, y});                                                        \
  }                                                                                           \
  oar_status oar_##op##_grad(const oar_context* context, const oar_tensor* upstream,          \
                             const oar_tensor* saved, const oar_tensor* grad_x) {             \
    return call<#op "_grad">(context, {upstream, saved, grad_x});                             \
  }

#define OAR_UNARY_WITH_OPTIONS(op, saved)                                                   \
  oar_status oar_##op(const oar_context* context, const oar_tensor* x, const oar_tensor* y, \
                      const oar_##op##_options* options) {                                  \
    return call<#op>(context, {x, y}, options);                                             \
  }                                                                                         \
  oar_status oar_##op##_grad(const oar_context* context, const oar_tensor* upstream,        \
                             const oar_tensor* saved, const oar_tensor* grad_x,             \
                             const oar_##op##_options* options) {                           \
    return call<#op "_grad">(context, {upstream, saved, grad_x}, options);                  \
  }
// NOLINTEND(bugprone-macro-parentheses)

OAR_UNARY(relu, y)
OAR_UNARY(tanh, y)
OAR_UNARY(sigmoid, y)
OAR_UNARY(silu, x)
OAR_UNARY_WITH_OPTIONS(gelu, x)
OAR_UNARY(relu6, x)
OAR_UNARY_WITH_OPTIONS(leaky_relu, x)
OAR_UNARY_WITH_OPTIONS(elu, x)
OAR_UNARY_WITH_OPTIONS(celu, x)
OAR_UNARY_WITH_OPTIONS(selu, x)
OAR_UNARY_WITH_OPTIONS(softplus, x)
OAR_UNARY(softsign, x)
OAR_UNARY(mish, x)
OAR_UNARY(logsigmoid, x)
OAR_UNARY_WITH_OPTIONS(hardtanh, x)
OAR_UNARY_WITH_OPTIONS(hardsigmoid, x)
OAR_UNARY(hardswish, x)
OAR_UNARY_WITH_OPTIONS(hardshrink, x)
OAR_UNARY_WITH_OPTIONS(softshrink, x)
OAR_UNARY(tanhshrink, x)
OAR_UNARY_WITH_OPTIONS(threshold, x)
OAR_UNARY_WITH_OPTIONS(softmin, y)
OAR_UNARY_WITH_OPTIONS(glu, x)

oar_status oar_prelu(const oar_context* context, const oar_tensor* x, const oar_tensor* weight,
                     const oar_tensor* y) {
  return call<"prelu">(context, {x, weight, y});
}

oar_status oar_prelu_grad(const oar_context* context, const oar_tensor* upstream,
                          const oar_tensor* x, const oar_tensor* weight, const oar_tensor* grad_x,
                          const oar_tensor* grad_weight) {
  return call<"prelu_grad">(context, {upstream, x, weight, grad_x, grad_weight});
}

oar_status oar_swiglu(const oar_context* context, const oar_tensor* gate, const oar_tensor* up,
                      const oar_tensor* y) {
  return call<"swiglu">(context, {gate, up, y});
}

oar_status oar_swiglu_grad(const oar_context* context, const oar_tensor* upstream,
                           const oar_tensor* gate, const oar_tensor* up,
                           const oar_tensor* grad_gate, const oar_tensor* grad_up) {
  return call<"swiglu_grad">(context, {upstream, gate, up, grad_gate, grad_up});
}

oar_status oar_geglu(const oar_context* context, const oar_tensor* gate, const oar_tensor* up,
                     const oar_tensor* y, const oar_gelu_options* options) {
  return call<"geglu">(context, {gate, up, y}, options);
}

oar_status oar_geglu_grad(const oar_context* context, const oar_tensor* upstream,
                          const oar_tensor* gate, const oar_tensor* up, const oar_tensor* grad_gate,
                          const oar_tensor* grad_up, const oar_gelu_options* options) {
  return call<"geglu_grad">(context, {upstream, gate, up, grad_gate, grad_up}, options);
}
