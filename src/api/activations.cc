// The activations' C entry points.
#include "api/call.h"

using oar::api::call;

// An op of one input, and its gradient op, which takes x or y as `saved`.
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

OAR_UNARY(relu, y)
OAR_UNARY(tanh, y)
OAR_UNARY(sigmoid, y)
OAR_UNARY(silu, x)
OAR_UNARY_WITH_OPTIONS(gelu, x)
