/* The activations and their options. <oarlock/oarlock.h> includes this and gives the rules for
 * every call, <oarlock/options.h> those for option structs, and docs/ops.md each function. */
#ifndef OARLOCK_ACTIVATIONS_H_
#define OARLOCK_ACTIVATIONS_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/options.h>
#include <oarlock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Options. Unless a comment says otherwise, a number is finite in f32. ---- */

typedef struct oar_leaky_relu_options {
  size_t struct_size;
  double negative_slope;
} oar_leaky_relu_options;

#define OAR_LEAKY_RELU_OPTIONS_INIT \
  { sizeof(oar_leaky_relu_options), 0.01 }

typedef struct oar_elu_options {
  size_t struct_size;
  double alpha;
} oar_elu_options;

#define OAR_ELU_OPTIONS_INIT \
  { sizeof(oar_elu_options), 1.0 }

typedef struct oar_celu_options {
  size_t struct_size;
  double alpha; /* not 0 */
} oar_celu_options;

#define OAR_CELU_OPTIONS_INIT \
  { sizeof(oar_celu_options), 1.0 }

typedef struct oar_selu_options {
  size_t struct_size;
  double alpha;
  double gamma;
} oar_selu_options;

#define OAR_SELU_OPTIONS_INIT \
  { sizeof(oar_selu_options), 1.6732632423543772, 1.0507009873554805 }

typedef struct oar_softplus_options {
  size_t struct_size;
  double beta;      /* not 0 */
  double threshold; /* may be infinite */
} oar_softplus_options;

#define OAR_SOFTPLUS_OPTIONS_INIT \
  { sizeof(oar_softplus_options), 1.0, 20.0 }

typedef struct oar_hardtanh_options {
  size_t struct_size;
  double min_val; /* may be infinite */
  double max_val; /* may be infinite; not below min_val */
} oar_hardtanh_options;

#define OAR_HARDTANH_OPTIONS_INIT \
  { sizeof(oar_hardtanh_options), -1.0, 1.0 }

typedef struct oar_hardsigmoid_options {
  size_t struct_size;
  double alpha;
  double beta;
} oar_hardsigmoid_options;

#define OAR_HARDSIGMOID_OPTIONS_INIT \
  { sizeof(oar_hardsigmoid_options), 1.0 / 6, 0.5 }

typedef struct oar_hardshrink_options {
  size_t struct_size;
  double lambd;
} oar_hardshrink_options;

#define OAR_HARDSHRINK_OPTIONS_INIT \
  { sizeof(oar_hardshrink_options), 0.5 }

typedef struct oar_softshrink_options {
  size_t struct_size;
  double lambd; /* 0 or more */
  double bias;  /* NaN: lambd */
} oar_softshrink_options;

#define OAR_SOFTSHRINK_OPTIONS_INIT \
  { sizeof(oar_softshrink_options), 0.5, NAN }

typedef struct oar_threshold_options {
  size_t struct_size;
  double threshold; /* may be infinite */
  double value;     /* may be infinite or NaN */
} oar_threshold_options;

#define OAR_THRESHOLD_OPTIONS_INIT \
  { sizeof(oar_threshold_options), 1.0, 0.0 }

typedef struct oar_glu_options {
  size_t struct_size;
  int64_t axis;
} oar_glu_options;

#define OAR_GLU_OPTIONS_INIT \
  { sizeof(oar_glu_options), -1 }

typedef struct oar_softmin_options {
  size_t struct_size;
  int64_t axis;
} oar_softmin_options;

#define OAR_SOFTMIN_OPTIONS_INIT \
  { sizeof(oar_softmin_options), -1 }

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

OAR_API oar_status oar_relu6(const oar_context* context, const oar_tensor* x, const oar_tensor* y);
OAR_API oar_status oar_relu6_grad(const oar_context* context, const oar_tensor* upstream,
                                  const oar_tensor* x, const oar_tensor* grad_x);

OAR_API oar_status oar_leaky_relu(const oar_context* context, const oar_tensor* x,
                                  const oar_tensor* y, const oar_leaky_relu_options* options);
OAR_API oar_status oar_leaky_relu_grad(const oar_context* context, const oar_tensor* upstream,
                                       const oar_tensor* x, const oar_tensor* grad_x,
                                       const oar_leaky_relu_options* options);

OAR_API oar_status oar_elu(const oar_context* context, const oar_tensor* x, const oar_tensor* y,
                           const oar_elu_options* options);
OAR_API oar_status oar_elu_grad(const oar_context* context, const oar_tensor* upstream,
                                const oar_tensor* x, const oar_tensor* grad_x,
                                const oar_elu_options* options);

OAR_API oar_status oar_celu(const oar_context* context, const oar_tensor* x, const oar_tensor* y,
                            const oar_celu_options* options);
OAR_API oar_status oar_celu_grad(const oar_context* context, const oar_tensor* upstream,
                                 const oar_tensor* x, const oar_tensor* grad_x,
                                 const oar_celu_options* options);

OAR_API oar_status oar_selu(const oar_context* context, const oar_tensor* x, const oar_tensor* y,
                            const oar_selu_options* options);
OAR_API oar_status oar_selu_grad(const oar_context* context, const oar_tensor* upstream,
                                 const oar_tensor* x, const oar_tensor* grad_x,
                                 const oar_selu_options* options);

OAR_API oar_status oar_softplus(const oar_context* context, const oar_tensor* x,
                                const oar_tensor* y, const oar_softplus_options* options);
OAR_API oar_status oar_softplus_grad(const oar_context* context, const oar_tensor* upstream,
                                     const oar_tensor* x, const oar_tensor* grad_x,
                                     const oar_softplus_options* options);

OAR_API oar_status oar_softsign(const oar_context* context, const oar_tensor* x,
                                const oar_tensor* y);
OAR_API oar_status oar_softsign_grad(const oar_context* context, const oar_tensor* upstream,
                                     const oar_tensor* x, const oar_tensor* grad_x);

OAR_API oar_status oar_mish(const oar_context* context, const oar_tensor* x, const oar_tensor* y);
OAR_API oar_status oar_mish_grad(const oar_context* context, const oar_tensor* upstream,
                                 const oar_tensor* x, const oar_tensor* grad_x);

OAR_API oar_status oar_logsigmoid(const oar_context* context, const oar_tensor* x,
                                  const oar_tensor* y);
OAR_API oar_status oar_logsigmoid_grad(const oar_context* context, const oar_tensor* upstream,
                                       const oar_tensor* x, const oar_tensor* grad_x);

OAR_API oar_status oar_hardtanh(const oar_context* context, const oar_tensor* x,
                                const oar_tensor* y, const oar_hardtanh_options* options);
OAR_API oar_status oar_hardtanh_grad(const oar_context* context, const oar_tensor* upstream,
                                     const oar_tensor* x, const oar_tensor* grad_x,
                                     const oar_hardtanh_options* options);

OAR_API oar_status oar_hardsigmoid(const oar_context* context, const oar_tensor* x,
                                   const oar_tensor* y, const oar_hardsigmoid_options* options);
OAR_API oar_status oar_hardsigmoid_grad(const oar_context* context, const oar_tensor* upstream,
                                        const oar_tensor* x, const oar_tensor* grad_x,
                                        const oar_hardsigmoid_options* options);

OAR_API oar_status oar_hardswish(const oar_context* context, const oar_tensor* x,
                                 const oar_tensor* y);
OAR_API oar_status oar_hardswish_grad(const oar_context* context, const oar_tensor* upstream,
                                      const oar_tensor* x, const oar_tensor* grad_x);

OAR_API oar_status oar_hardshrink(const oar_context* context, const oar_tensor* x,
                                  const oar_tensor* y, const oar_hardshrink_options* options);
OAR_API oar_status oar_hardshrink_grad(const oar_context* context, const oar_tensor* upstream,
                                       const oar_tensor* x, const oar_tensor* grad_x,
                                       const oar_hardshrink_options* options);

OAR_API oar_status oar_softshrink(const oar_context* context, const oar_tensor* x,
                                  const oar_tensor* y, const oar_softshrink_options* options);
OAR_API oar_status oar_softshrink_grad(const oar_context* context, const oar_tensor* upstream,
                                       const oar_tensor* x, const oar_tensor* grad_x,
                                       const oar_softshrink_options* options);

OAR_API oar_status oar_tanhshrink(const oar_context* context, const oar_tensor* x,
                                  const oar_tensor* y);
OAR_API oar_status oar_tanhshrink_grad(const oar_context* context, const oar_tensor* upstream,
                                       const oar_tensor* x, const oar_tensor* grad_x);

OAR_API oar_status oar_threshold(const oar_context* context, const oar_tensor* x,
                                 const oar_tensor* y, const oar_threshold_options* options);
OAR_API oar_status oar_threshold_grad(const oar_context* context, const oar_tensor* upstream,
                                      const oar_tensor* x, const oar_tensor* grad_x,
                                      const oar_threshold_options* options);

/* softmax(-x). For a 16-bit `x`, `y` may be f32. */
OAR_API oar_status oar_softmin(const oar_context* context, const oar_tensor* x, const oar_tensor* y,
                               const oar_softmin_options* options);
OAR_API oar_status oar_softmin_grad(const oar_context* context, const oar_tensor* upstream,
                                    const oar_tensor* y, const oar_tensor* grad_x,
                                    const oar_softmin_options* options);

/* ---- With a learned slope. `weight`, of any float type, broadcasts to `x`. `y` and `grad_x` may
 * be in place. Both gradients are optional. `grad_weight` is summed to the shape of `weight`, has
 * its dtype or f32 for a 16-bit one, and needs a workspace. ---- */

OAR_API oar_status oar_prelu(const oar_context* context, const oar_tensor* x,
                             const oar_tensor* weight, const oar_tensor* y);
OAR_API oar_status oar_prelu_grad(const oar_context* context, const oar_tensor* upstream,
                                  const oar_tensor* x, const oar_tensor* weight,
                                  const oar_tensor* grad_x, const oar_tensor* grad_weight);

/* ---- Gates. ---- */

/* The first half of `x` along the axis, times the sigmoid of the second. `y` and `upstream` have
 * the shape of a half. `grad_x` may be `x`. */
OAR_API oar_status oar_glu(const oar_context* context, const oar_tensor* x, const oar_tensor* y,
                           const oar_glu_options* options);
OAR_API oar_status oar_glu_grad(const oar_context* context, const oar_tensor* upstream,
                                const oar_tensor* x, const oar_tensor* grad_x,
                                const oar_glu_options* options);

/* silu(gate) * up and gelu(gate) * up, where `up` broadcasts to `gate`. Every output has the shape
 * of `gate` and may be in place. Both gradients are optional; sum `grad_up` over broadcast axes. */
OAR_API oar_status oar_swiglu(const oar_context* context, const oar_tensor* gate,
                              const oar_tensor* up, const oar_tensor* y);
OAR_API oar_status oar_swiglu_grad(const oar_context* context, const oar_tensor* upstream,
                                   const oar_tensor* gate, const oar_tensor* up,
                                   const oar_tensor* grad_gate, const oar_tensor* grad_up);

OAR_API oar_status oar_geglu(const oar_context* context, const oar_tensor* gate,
                             const oar_tensor* up, const oar_tensor* y,
                             const oar_gelu_options* options);
OAR_API oar_status oar_geglu_grad(const oar_context* context, const oar_tensor* upstream,
                                  const oar_tensor* gate, const oar_tensor* up,
                                  const oar_tensor* grad_gate, const oar_tensor* grad_up,
                                  const oar_gelu_options* options);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_ACTIVATIONS_H_ */
