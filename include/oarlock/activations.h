/* The activations. <oarlock/oarlock.h> includes this, and gives the rules for every call. */
#ifndef OARLOCK_ACTIVATIONS_H_
#define OARLOCK_ACTIVATIONS_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/options.h>
#include <oarlock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Of one input. `y` and `grad_x` may be in place. ---- */

OAR_API oar_status oar_relu(const oar_context* context, const oar_tensor* x, const oar_tensor* y);
OAR_API oar_status oar_relu_grad(const oar_context* context, const oar_tensor* upstream,
                                 const oar_tensor* y, const oar_tensor* grad_x);

OAR_API oar_status oar_tanh(const oar_context* context, const oar_tensor* x, const oar_tensor* y);
OAR_API oar_status oar_tanh_grad(const oar_context* context, const oar_tensor* upstream,
                                 const oar_tensor* y, const oar_tensor* grad_x);

OAR_API oar_status oar_sigmoid(const oar_context* context, const oar_tensor* x,
                               const oar_tensor* y);
OAR_API oar_status oar_sigmoid_grad(const oar_context* context, const oar_tensor* upstream,
                                    const oar_tensor* y, const oar_tensor* grad_x);

OAR_API oar_status oar_silu(const oar_context* context, const oar_tensor* x, const oar_tensor* y);
OAR_API oar_status oar_silu_grad(const oar_context* context, const oar_tensor* upstream,
                                 const oar_tensor* x, const oar_tensor* grad_x);

OAR_API oar_status oar_gelu(const oar_context* context, const oar_tensor* x, const oar_tensor* y,
                            const oar_gelu_options* options);
OAR_API oar_status oar_gelu_grad(const oar_context* context, const oar_tensor* upstream,
                                 const oar_tensor* x, const oar_tensor* grad_x,
                                 const oar_gelu_options* options);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_ACTIVATIONS_H_ */
