/* The losses, cross-entropy and the head's aside. <oarlock/oarlock.h> includes this, and gives the
 * rules for every call. */
#ifndef OARLOCK_LOSSES_H_
#define OARLOCK_LOSSES_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/loss_options.h>
#include <oarlock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Elementwise losses. `target` and `other` have the shape of `x`; `weight` and `pos_weight`
 * are optional and broadcast to it. `loss` has one element, or the shape of `x` without a
 * reduction, and may be f32 for a 16-bit `x`. Gradients are optional, and typed as their inputs. A
 * forward op's are for an upstream of 1, made in the same pass. `loss`, and a _grad op's `grad_x`,
 * may be in place. ---- */

OAR_API oar_status oar_binary_cross_entropy(const oar_context* context, const oar_tensor* x,
                                            const oar_tensor* target, const oar_tensor* weight,
                                            const oar_tensor* loss, const oar_tensor* grad_x,
                                            const oar_loss_options* options);
OAR_API oar_status oar_binary_cross_entropy_grad(const oar_context* context,
                                                 const oar_tensor* upstream, const oar_tensor* x,
                                                 const oar_tensor* target, const oar_tensor* weight,
                                                 const oar_tensor* grad_x,
                                                 const oar_tensor* grad_target,
                                                 const oar_loss_options* options);

OAR_API oar_status oar_binary_cross_entropy_with_logits(
    const oar_context* context, const oar_tensor* x, const oar_tensor* target,
    const oar_tensor* weight, const oar_tensor* pos_weight, const oar_tensor* loss,
    const oar_tensor* grad_x, const oar_binary_cross_entropy_with_logits_options* options);
OAR_API oar_status oar_binary_cross_entropy_with_logits_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* x,
    const oar_tensor* target, const oar_tensor* weight, const oar_tensor* pos_weight,
    const oar_tensor* grad_x, const oar_tensor* grad_target,
    const oar_binary_cross_entropy_with_logits_options* options);

/* `target` holds 0 or 1, in any dtype. */
OAR_API oar_status oar_hinge_loss(const oar_context* context, const oar_tensor* x,
                                  const oar_tensor* target, const oar_tensor* loss,
                                  const oar_tensor* grad_x, const oar_loss_options* options);
OAR_API oar_status oar_hinge_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                       const oar_tensor* x, const oar_tensor* target,
                                       const oar_tensor* grad_x, const oar_loss_options* options);

/* With a weight, the mean of these two divides by its sum. */
OAR_API oar_status oar_mse_loss(const oar_context* context, const oar_tensor* x,
                                const oar_tensor* target, const oar_tensor* weight,
                                const oar_tensor* loss, const oar_tensor* grad_x,
                                const oar_loss_options* options);
OAR_API oar_status oar_mse_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                     const oar_tensor* x, const oar_tensor* target,
                                     const oar_tensor* weight, const oar_tensor* grad_x,
                                     const oar_tensor* grad_target,
                                     const oar_loss_options* options);

OAR_API oar_status oar_l1_loss(const oar_context* context, const oar_tensor* x,
                               const oar_tensor* target, const oar_tensor* weight,
                               const oar_tensor* loss, const oar_tensor* grad_x,
                               const oar_loss_options* options);
OAR_API oar_status oar_l1_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                    const oar_tensor* x, const oar_tensor* target,
                                    const oar_tensor* weight, const oar_tensor* grad_x,
                                    const oar_tensor* grad_target, const oar_loss_options* options);

OAR_API oar_status oar_smooth_l1_loss(const oar_context* context, const oar_tensor* x,
                                      const oar_tensor* target, const oar_tensor* loss,
                                      const oar_tensor* grad_x,
                                      const oar_smooth_l1_loss_options* options);
OAR_API oar_status oar_smooth_l1_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                           const oar_tensor* x, const oar_tensor* target,
                                           const oar_tensor* grad_x, const oar_tensor* grad_target,
                                           const oar_smooth_l1_loss_options* options);

OAR_API oar_status oar_huber_loss(const oar_context* context, const oar_tensor* x,
                                  const oar_tensor* target, const oar_tensor* weight,
                                  const oar_tensor* loss, const oar_tensor* grad_x,
                                  const oar_huber_loss_options* options);
OAR_API oar_status oar_huber_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                       const oar_tensor* x, const oar_tensor* target,
                                       const oar_tensor* weight, const oar_tensor* grad_x,
                                       const oar_tensor* grad_target,
                                       const oar_huber_loss_options* options);

/* The next three have a `target` of 1 or -1. */
OAR_API oar_status oar_soft_margin_loss(const oar_context* context, const oar_tensor* x,
                                        const oar_tensor* target, const oar_tensor* loss,
                                        const oar_tensor* grad_x, const oar_loss_options* options);
OAR_API oar_status oar_soft_margin_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                             const oar_tensor* x, const oar_tensor* target,
                                             const oar_tensor* grad_x,
                                             const oar_tensor* grad_target,
                                             const oar_loss_options* options);

OAR_API oar_status oar_hinge_embedding_loss(const oar_context* context, const oar_tensor* x,
                                            const oar_tensor* target, const oar_tensor* loss,
                                            const oar_tensor* grad_x,
                                            const oar_hinge_embedding_loss_options* options);
OAR_API oar_status oar_hinge_embedding_loss_grad(const oar_context* context,
                                                 const oar_tensor* upstream, const oar_tensor* x,
                                                 const oar_tensor* target, const oar_tensor* grad_x,
                                                 const oar_hinge_embedding_loss_options* options);

OAR_API oar_status oar_margin_ranking_loss(const oar_context* context, const oar_tensor* x,
                                           const oar_tensor* other, const oar_tensor* target,
                                           const oar_tensor* loss, const oar_tensor* grad_x,
                                           const oar_tensor* grad_other,
                                           const oar_margin_ranking_loss_options* options);
OAR_API oar_status oar_margin_ranking_loss_grad(const oar_context* context,
                                                const oar_tensor* upstream, const oar_tensor* x,
                                                const oar_tensor* other, const oar_tensor* target,
                                                const oar_tensor* grad_x,
                                                const oar_tensor* grad_other,
                                                const oar_tensor* grad_target,
                                                const oar_margin_ranking_loss_options* options);

/* `x` holds log-probabilities. */
OAR_API oar_status oar_kl_div(const oar_context* context, const oar_tensor* x,
                              const oar_tensor* target, const oar_tensor* loss,
                              const oar_tensor* grad_x, const oar_kl_div_options* options);
OAR_API oar_status oar_kl_div_grad(const oar_context* context, const oar_tensor* upstream,
                                   const oar_tensor* x, const oar_tensor* target,
                                   const oar_tensor* grad_x, const oar_tensor* grad_target,
                                   const oar_kl_div_options* options);

OAR_API oar_status oar_poisson_nll_loss(const oar_context* context, const oar_tensor* x,
                                        const oar_tensor* target, const oar_tensor* loss,
                                        const oar_tensor* grad_x,
                                        const oar_poisson_nll_loss_options* options);
OAR_API oar_status oar_poisson_nll_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                             const oar_tensor* x, const oar_tensor* target,
                                             const oar_tensor* grad_x,
                                             const oar_tensor* grad_target,
                                             const oar_poisson_nll_loss_options* options);

/* `var` broadcasts to `x`, and must not be negative. `grad_var` has the shape of `x`. */
OAR_API oar_status oar_gaussian_nll_loss(const oar_context* context, const oar_tensor* x,
                                         const oar_tensor* target, const oar_tensor* var,
                                         const oar_tensor* loss, const oar_tensor* grad_x,
                                         const oar_tensor* grad_var,
                                         const oar_gaussian_nll_loss_options* options);
OAR_API oar_status oar_gaussian_nll_loss_grad(const oar_context* context,
                                              const oar_tensor* upstream, const oar_tensor* x,
                                              const oar_tensor* target, const oar_tensor* var,
                                              const oar_tensor* grad_x, const oar_tensor* grad_var,
                                              const oar_tensor* grad_target,
                                              const oar_gaussian_nll_loss_options* options);

/* `normalizer` is optional: one element, which divides the loss. */
OAR_API oar_status oar_sigmoid_focal_loss(const oar_context* context, const oar_tensor* x,
                                          const oar_tensor* target, const oar_tensor* normalizer,
                                          const oar_tensor* loss, const oar_tensor* grad_x,
                                          const oar_sigmoid_focal_loss_options* options);
OAR_API oar_status oar_sigmoid_focal_loss_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* x,
    const oar_tensor* target, const oar_tensor* normalizer, const oar_tensor* grad_x,
    const oar_tensor* grad_target, const oar_sigmoid_focal_loss_options* options);

OAR_API oar_status oar_log_loss(const oar_context* context, const oar_tensor* x,
                                const oar_tensor* target, const oar_tensor* loss,
                                const oar_tensor* grad_x, const oar_log_loss_options* options);
OAR_API oar_status oar_log_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                     const oar_tensor* x, const oar_tensor* target,
                                     const oar_tensor* grad_x, const oar_tensor* grad_target,
                                     const oar_log_loss_options* options);

/* ---- Losses of rows, along a class axis. Without a reduction, `loss` lacks that axis. Gradients
 * are as above, but nothing may be in place. ---- */

/* `target`, `weight` and `divisor` are as oar_cross_entropy's, for class labels. */
OAR_API oar_status oar_nll_loss(const oar_context* context, const oar_tensor* x,
                                const oar_tensor* target, const oar_tensor* weight,
                                const oar_tensor* divisor, const oar_tensor* loss,
                                const oar_tensor* grad_x, const oar_nll_loss_options* options);
OAR_API oar_status oar_nll_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                     const oar_tensor* x, const oar_tensor* target,
                                     const oar_tensor* weight, const oar_tensor* divisor,
                                     const oar_tensor* grad_x, const oar_nll_loss_options* options);

/* `target` holds class labels; `weight` is optional, with an element for each class. */
OAR_API oar_status oar_multi_margin_loss(const oar_context* context, const oar_tensor* x,
                                         const oar_tensor* target, const oar_tensor* weight,
                                         const oar_tensor* loss, const oar_tensor* grad_x,
                                         const oar_multi_margin_loss_options* options);
OAR_API oar_status oar_multi_margin_loss_grad(const oar_context* context,
                                              const oar_tensor* upstream, const oar_tensor* x,
                                              const oar_tensor* target, const oar_tensor* weight,
                                              const oar_tensor* grad_x,
                                              const oar_multi_margin_loss_options* options);

/* `target` has the shape of `x`; `weight` is optional, and broadcasts to it. */
OAR_API oar_status oar_multilabel_soft_margin_loss(
    const oar_context* context, const oar_tensor* x, const oar_tensor* target,
    const oar_tensor* weight, const oar_tensor* loss, const oar_tensor* grad_x,
    const oar_multilabel_soft_margin_loss_options* options);
OAR_API oar_status oar_multilabel_soft_margin_loss_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* x,
    const oar_tensor* target, const oar_tensor* weight, const oar_tensor* grad_x,
    const oar_tensor* grad_target, const oar_multilabel_soft_margin_loss_options* options);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_LOSSES_H_ */
