// The C entry points of <oarlock/losses.h>.
#include "api/call.h"

using oar::api::call;

oar_status oar_binary_cross_entropy(const oar_context* context, const oar_tensor* x,
                                    const oar_tensor* target, const oar_tensor* weight,
                                    const oar_tensor* loss, const oar_tensor* grad_x,
                                    const oar_loss_options* options) {
  return call<"binary_cross_entropy">(context, {x, target, weight, loss, grad_x}, options);
}

oar_status oar_binary_cross_entropy_grad(const oar_context* context, const oar_tensor* upstream,
                                         const oar_tensor* x, const oar_tensor* target,
                                         const oar_tensor* weight, const oar_tensor* grad_x,
                                         const oar_tensor* grad_target,
                                         const oar_loss_options* options) {
  return call<"binary_cross_entropy_grad">(
      context, {upstream, x, target, weight, grad_x, grad_target}, options);
}

oar_status oar_binary_cross_entropy_with_logits(
    const oar_context* context, const oar_tensor* x, const oar_tensor* target,
    const oar_tensor* weight, const oar_tensor* pos_weight, const oar_tensor* loss,
    const oar_tensor* grad_x, const oar_binary_cross_entropy_with_logits_options* options) {
  return call<"binary_cross_entropy_with_logits">(
      context, {x, target, weight, pos_weight, loss, grad_x}, options);
}

oar_status oar_binary_cross_entropy_with_logits_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* x,
    const oar_tensor* target, const oar_tensor* weight, const oar_tensor* pos_weight,
    const oar_tensor* grad_x, const oar_tensor* grad_target,
    const oar_binary_cross_entropy_with_logits_options* options) {
  return call<"binary_cross_entropy_with_logits_grad">(
      context, {upstream, x, target, weight, pos_weight, grad_x, grad_target}, options);
}

oar_status oar_hinge_loss(const oar_context* context, const oar_tensor* x, const oar_tensor* target,
                          const oar_tensor* loss, const oar_tensor* grad_x,
                          const oar_loss_options* options) {
  return call<"hinge_loss">(context, {x, target, loss, grad_x}, options);
}

oar_status oar_hinge_loss_grad(const oar_context* context, const oar_tensor* upstream,
                               const oar_tensor* x, const oar_tensor* target,
                               const oar_tensor* grad_x, const oar_loss_options* options) {
  return call<"hinge_loss_grad">(context, {upstream, x, target, grad_x}, options);
}

oar_status oar_mse_loss(const oar_context* context, const oar_tensor* x, const oar_tensor* target,
                        const oar_tensor* weight, const oar_tensor* loss, const oar_tensor* grad_x,
                        const oar_loss_options* options) {
  return call<"mse_loss">(context, {x, target, weight, loss, grad_x}, options);
}

oar_status oar_mse_loss_grad(const oar_context* context, const oar_tensor* upstream,
                             const oar_tensor* x, const oar_tensor* target,
                             const oar_tensor* weight, const oar_tensor* grad_x,
                             const oar_tensor* grad_target, const oar_loss_options* options) {
  return call<"mse_loss_grad">(context, {upstream, x, target, weight, grad_x, grad_target},
                               options);
}

oar_status oar_l1_loss(const oar_context* context, const oar_tensor* x, const oar_tensor* target,
                       const oar_tensor* weight, const oar_tensor* loss, const oar_tensor* grad_x,
                       const oar_loss_options* options) {
  return call<"l1_loss">(context, {x, target, weight, loss, grad_x}, options);
}

oar_status oar_l1_loss_grad(const oar_context* context, const oar_tensor* upstream,
                            const oar_tensor* x, const oar_tensor* target, const oar_tensor* weight,
                            const oar_tensor* grad_x, const oar_tensor* grad_target,
                            const oar_loss_options* options) {
  return call<"l1_loss_grad">(context, {upstream, x, target, weight, grad_x, grad_target}, options);
}

oar_status oar_smooth_l1_loss(const oar_context* context, const oar_tensor* x,
                              const oar_tensor* target, const oar_tensor* loss,
                              const oar_tensor* grad_x, const oar_smooth_l1_loss_options* options) {
  return call<"smooth_l1_loss">(context, {x, target, loss, grad_x}, options);
}

oar_status oar_smooth_l1_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                   const oar_tensor* x, const oar_tensor* target,
                                   const oar_tensor* grad_x, const oar_tensor* grad_target,
                                   const oar_smooth_l1_loss_options* options) {
  return call<"smooth_l1_loss_grad">(context, {upstream, x, target, grad_x, grad_target}, options);
}

oar_status oar_huber_loss(const oar_context* context, const oar_tensor* x, const oar_tensor* target,
                          const oar_tensor* weight, const oar_tensor* loss,
                          const oar_tensor* grad_x, const oar_huber_loss_options* options) {
  return call<"huber_loss">(context, {x, target, weight, loss, grad_x}, options);
}

oar_status oar_huber_loss_grad(const oar_context* context, const oar_tensor* upstream,
                               const oar_tensor* x, const oar_tensor* target,
                               const oar_tensor* weight, const oar_tensor* grad_x,
                               const oar_tensor* grad_target,
                               const oar_huber_loss_options* options) {
  return call<"huber_loss_grad">(context, {upstream, x, target, weight, grad_x, grad_target},
                                 options);
}

oar_status oar_soft_margin_loss(const oar_context* context, const oar_tensor* x,
                                const oar_tensor* target, const oar_tensor* loss,
                                const oar_tensor* grad_x, const oar_loss_options* options) {
  return call<"soft_margin_loss">(context, {x, target, loss, grad_x}, options);
}

oar_status oar_soft_margin_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                     const oar_tensor* x, const oar_tensor* target,
                                     const oar_tensor* grad_x, const oar_tensor* grad_target,
                                     const oar_loss_options* options) {
  return call<"soft_margin_loss_grad">(context, {upstream, x, target, grad_x, grad_target},
                                       options);
}

oar_status oar_hinge_embedding_loss(const oar_context* context, const oar_tensor* x,
                                    const oar_tensor* target, const oar_tensor* loss,
                                    const oar_tensor* grad_x,
                                    const oar_hinge_embedding_loss_options* options) {
  return call<"hinge_embedding_loss">(context, {x, target, loss, grad_x}, options);
}

oar_status oar_hinge_embedding_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                         const oar_tensor* x, const oar_tensor* target,
                                         const oar_tensor* grad_x,
                                         const oar_hinge_embedding_loss_options* options) {
  return call<"hinge_embedding_loss_grad">(context, {upstream, x, target, grad_x}, options);
}

oar_status oar_margin_ranking_loss(const oar_context* context, const oar_tensor* x,
                                   const oar_tensor* other, const oar_tensor* target,
                                   const oar_tensor* loss, const oar_tensor* grad_x,
                                   const oar_tensor* grad_other,
                                   const oar_margin_ranking_loss_options* options) {
  return call<"margin_ranking_loss">(context, {x, other, target, loss, grad_x, grad_other},
                                     options);
}

oar_status oar_margin_ranking_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                        const oar_tensor* x, const oar_tensor* other,
                                        const oar_tensor* target, const oar_tensor* grad_x,
                                        const oar_tensor* grad_other, const oar_tensor* grad_target,
                                        const oar_margin_ranking_loss_options* options) {
  return call<"margin_ranking_loss_grad">(
      context, {upstream, x, other, target, grad_x, grad_other, grad_target}, options);
}

oar_status oar_kl_div(const oar_context* context, const oar_tensor* x, const oar_tensor* target,
                      const oar_tensor* loss, const oar_tensor* grad_x,
                      const oar_kl_div_options* options) {
  return call<"kl_div">(context, {x, target, loss, grad_x}, options);
}

oar_status oar_kl_div_grad(const oar_context* context, const oar_tensor* upstream,
                           const oar_tensor* x, const oar_tensor* target, const oar_tensor* grad_x,
                           const oar_tensor* grad_target, const oar_kl_div_options* options) {
  return call<"kl_div_grad">(context, {upstream, x, target, grad_x, grad_target}, options);
}

oar_status oar_poisson_nll_loss(const oar_context* context, const oar_tensor* x,
                                const oar_tensor* target, const oar_tensor* loss,
                                const oar_tensor* grad_x,
                                const oar_poisson_nll_loss_options* options) {
  return call<"poisson_nll_loss">(context, {x, target, loss, grad_x}, options);
}

oar_status oar_poisson_nll_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                     const oar_tensor* x, const oar_tensor* target,
                                     const oar_tensor* grad_x, const oar_tensor* grad_target,
                                     const oar_poisson_nll_loss_options* options) {
  return call<"poisson_nll_loss_grad">(context, {upstream, x, target, grad_x, grad_target},
                                       options);
}

oar_status oar_gaussian_nll_loss(const oar_context* context, const oar_tensor* x,
                                 const oar_tensor* target, const oar_tensor* var,
                                 const oar_tensor* loss, const oar_tensor* grad_x,
                                 const oar_tensor* grad_var,
                                 const oar_gaussian_nll_loss_options* options) {
  return call<"gaussian_nll_loss">(context, {x, target, var, loss, grad_x, grad_var}, options);
}

oar_status oar_gaussian_nll_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                      const oar_tensor* x, const oar_tensor* target,
                                      const oar_tensor* var, const oar_tensor* grad_x,
                                      const oar_tensor* grad_var, const oar_tensor* grad_target,
                                      const oar_gaussian_nll_loss_options* options) {
  return call<"gaussian_nll_loss_grad">(
      context, {upstream, x, target, var, grad_x, grad_var, grad_target}, options);
}

oar_status oar_sigmoid_focal_loss(const oar_context* context, const oar_tensor* x,
                                  const oar_tensor* target, const oar_tensor* normalizer,
                                  const oar_tensor* loss, const oar_tensor* grad_x,
                                  const oar_sigmoid_focal_loss_options* options) {
  return call<"sigmoid_focal_loss">(context, {x, target, normalizer, loss, grad_x}, options);
}

oar_status oar_sigmoid_focal_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                       const oar_tensor* x, const oar_tensor* target,
                                       const oar_tensor* normalizer, const oar_tensor* grad_x,
                                       const oar_tensor* grad_target,
                                       const oar_sigmoid_focal_loss_options* options) {
  return call<"sigmoid_focal_loss_grad">(
      context, {upstream, x, target, normalizer, grad_x, grad_target}, options);
}

oar_status oar_log_loss(const oar_context* context, const oar_tensor* x, const oar_tensor* target,
                        const oar_tensor* loss, const oar_tensor* grad_x,
                        const oar_log_loss_options* options) {
  return call<"log_loss">(context, {x, target, loss, grad_x}, options);
}

oar_status oar_log_loss_grad(const oar_context* context, const oar_tensor* upstream,
                             const oar_tensor* x, const oar_tensor* target,
                             const oar_tensor* grad_x, const oar_tensor* grad_target,
                             const oar_log_loss_options* options) {
  return call<"log_loss_grad">(context, {upstream, x, target, grad_x, grad_target}, options);
}

oar_status oar_nll_loss(const oar_context* context, const oar_tensor* x, const oar_tensor* target,
                        const oar_tensor* weight, const oar_tensor* divisor, const oar_tensor* loss,
                        const oar_tensor* grad_x, const oar_nll_loss_options* options) {
  return call<"nll_loss">(context, {x, target, weight, divisor, loss, grad_x}, options);
}

oar_status oar_nll_loss_grad(const oar_context* context, const oar_tensor* upstream,
                             const oar_tensor* x, const oar_tensor* target,
                             const oar_tensor* weight, const oar_tensor* divisor,
                             const oar_tensor* grad_x, const oar_nll_loss_options* options) {
  return call<"nll_loss_grad">(context, {upstream, x, target, weight, divisor, grad_x}, options);
}

oar_status oar_multi_margin_loss(const oar_context* context, const oar_tensor* x,
                                 const oar_tensor* target, const oar_tensor* weight,
                                 const oar_tensor* loss, const oar_tensor* grad_x,
                                 const oar_multi_margin_loss_options* options) {
  return call<"multi_margin_loss">(context, {x, target, weight, loss, grad_x}, options);
}

oar_status oar_multi_margin_loss_grad(const oar_context* context, const oar_tensor* upstream,
                                      const oar_tensor* x, const oar_tensor* target,
                                      const oar_tensor* weight, const oar_tensor* grad_x,
                                      const oar_multi_margin_loss_options* options) {
  return call<"multi_margin_loss_grad">(context, {upstream, x, target, weight, grad_x}, options);
}

oar_status oar_multilabel_soft_margin_loss(const oar_context* context, const oar_tensor* x,
                                           const oar_tensor* target, const oar_tensor* weight,
                                           const oar_tensor* loss, const oar_tensor* grad_x,
                                           const oar_multilabel_soft_margin_loss_options* options) {
  return call<"multilabel_soft_margin_loss">(context, {x, target, weight, loss, grad_x}, options);
}

oar_status oar_multilabel_soft_margin_loss_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* x,
    const oar_tensor* target, const oar_tensor* weight, const oar_tensor* grad_x,
    const oar_tensor* grad_target, const oar_multilabel_soft_margin_loss_options* options) {
  return call<"multilabel_soft_margin_loss_grad">(
      context, {upstream, x, target, weight, grad_x, grad_target}, options);
}
