// The losses of <oarlock/losses.h>. <oarlock/oarlock.hpp> includes this, and gives the rules.
#ifndef OARLOCK_LOSSES_HPP_
#define OARLOCK_LOSSES_HPP_

#include <oarlock/loss_options.hpp>

namespace oarlock {

// ---- Elementwise losses ----

inline void binary_cross_entropy(Context& context, const ConstTensor& x, const ConstTensor& target,
                                 const Tensor& loss, const BinaryCrossEntropyOptions& options = {},
                                 const Tensor& grad_x = {}) {
  detail::call(context, oar_binary_cross_entropy, x, target, options.weight, loss, grad_x,
               detail::to_c(options));
}
inline void binary_cross_entropy_grad(Context& context, const ConstTensor& upstream,
                                      const ConstTensor& x, const ConstTensor& target,
                                      const Tensor& grad_x,
                                      const BinaryCrossEntropyOptions& options = {},
                                      const Tensor& grad_target = {}) {
  detail::call(context, oar_binary_cross_entropy_grad, upstream, x, target, options.weight, grad_x,
               grad_target, detail::to_c(options));
}

inline void binary_cross_entropy_with_logits(
    Context& context, const ConstTensor& x, const ConstTensor& target, const Tensor& loss,
    const BinaryCrossEntropyWithLogitsOptions& options = {}, const Tensor& grad_x = {}) {
  detail::call(context, oar_binary_cross_entropy_with_logits, x, target, options.weight,
               options.pos_weight, loss, grad_x, detail::to_c(options));
}
inline void binary_cross_entropy_with_logits_grad(
    Context& context, const ConstTensor& upstream, const ConstTensor& x, const ConstTensor& target,
    const Tensor& grad_x, const BinaryCrossEntropyWithLogitsOptions& options = {},
    const Tensor& grad_target = {}) {
  detail::call(context, oar_binary_cross_entropy_with_logits_grad, upstream, x, target,
               options.weight, options.pos_weight, grad_x, grad_target, detail::to_c(options));
}

inline void hinge_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                       const Tensor& loss, const LossOptions& options = {},
                       const Tensor& grad_x = {}) {
  detail::call(context, oar_hinge_loss, x, target, loss, grad_x, detail::to_c(options));
}
inline void hinge_loss_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                            const ConstTensor& target, const Tensor& grad_x,
                            const LossOptions& options = {}) {
  detail::call(context, oar_hinge_loss_grad, upstream, x, target, grad_x, detail::to_c(options));
}

inline void mse_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                     const Tensor& loss, const WeightedLossOptions& options = {},
                     const Tensor& grad_x = {}) {
  detail::call(context, oar_mse_loss, x, target, options.weight, loss, grad_x,
               detail::to_c(options));
}
inline void mse_loss_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                          const ConstTensor& target, const Tensor& grad_x,
                          const WeightedLossOptions& options = {}, const Tensor& grad_target = {}) {
  detail::call(context, oar_mse_loss_grad, upstream, x, target, options.weight, grad_x, grad_target,
               detail::to_c(options));
}

inline void l1_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                    const Tensor& loss, const WeightedLossOptions& options = {},
                    const Tensor& grad_x = {}) {
  detail::call(context, oar_l1_loss, x, target, options.weight, loss, grad_x,
               detail::to_c(options));
}
inline void l1_loss_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                         const ConstTensor& target, const Tensor& grad_x,
                         const WeightedLossOptions& options = {}, const Tensor& grad_target = {}) {
  detail::call(context, oar_l1_loss_grad, upstream, x, target, options.weight, grad_x, grad_target,
               detail::to_c(options));
}

inline void smooth_l1_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                           const Tensor& loss, const SmoothL1LossOptions& options = {},
                           const Tensor& grad_x = {}) {
  detail::call(context, oar_smooth_l1_loss, x, target, loss, grad_x, detail::to_c(options));
}
inline void smooth_l1_loss_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                                const ConstTensor& target, const Tensor& grad_x,
                                const SmoothL1LossOptions& options = {},
                                const Tensor& grad_target = {}) {
  detail::call(context, oar_smooth_l1_loss_grad, upstream, x, target, grad_x, grad_target,
               detail::to_c(options));
}

inline void huber_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                       const Tensor& loss, const HuberLossOptions& options = {},
                       const Tensor& grad_x = {}) {
  detail::call(context, oar_huber_loss, x, target, options.weight, loss, grad_x,
               detail::to_c(options));
}
inline void huber_loss_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                            const ConstTensor& target, const Tensor& grad_x,
                            const HuberLossOptions& options = {}, const Tensor& grad_target = {}) {
  detail::call(context, oar_huber_loss_grad, upstream, x, target, options.weight, grad_x,
               grad_target, detail::to_c(options));
}

inline void soft_margin_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                             const Tensor& loss, const LossOptions& options = {},
                             const Tensor& grad_x = {}) {
  detail::call(context, oar_soft_margin_loss, x, target, loss, grad_x, detail::to_c(options));
}
inline void soft_margin_loss_grad(Context& context, const ConstTensor& upstream,
                                  const ConstTensor& x, const ConstTensor& target,
                                  const Tensor& grad_x, const LossOptions& options = {},
                                  const Tensor& grad_target = {}) {
  detail::call(context, oar_soft_margin_loss_grad, upstream, x, target, grad_x, grad_target,
               detail::to_c(options));
}

inline void hinge_embedding_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                                 const Tensor& loss, const HingeEmbeddingLossOptions& options = {},
                                 const Tensor& grad_x = {}) {
  detail::call(context, oar_hinge_embedding_loss, x, target, loss, grad_x, detail::to_c(options));
}
inline void hinge_embedding_loss_grad(Context& context, const ConstTensor& upstream,
                                      const ConstTensor& x, const ConstTensor& target,
                                      const Tensor& grad_x,
                                      const HingeEmbeddingLossOptions& options = {}) {
  detail::call(context, oar_hinge_embedding_loss_grad, upstream, x, target, grad_x,
               detail::to_c(options));
}

inline void margin_ranking_loss(Context& context, const ConstTensor& x, const ConstTensor& other,
                                const ConstTensor& target, const Tensor& loss,
                                const MarginRankingLossOptions& options = {},
                                const Tensor& grad_x = {}, const Tensor& grad_other = {}) {
  detail::call(context, oar_margin_ranking_loss, x, other, target, loss, grad_x, grad_other,
               detail::to_c(options));
}
inline void margin_ranking_loss_grad(Context& context, const ConstTensor& upstream,
                                     const ConstTensor& x, const ConstTensor& other,
                                     const ConstTensor& target, const Tensor& grad_x,
                                     const MarginRankingLossOptions& options = {},
                                     const Tensor& grad_other = {},
                                     const Tensor& grad_target = {}) {
  detail::call(context, oar_margin_ranking_loss_grad, upstream, x, other, target, grad_x,
               grad_other, grad_target, detail::to_c(options));
}

inline void kl_div(Context& context, const ConstTensor& x, const ConstTensor& target,
                   const Tensor& loss, const KlDivOptions& options = {},
                   const Tensor& grad_x = {}) {
  detail::call(context, oar_kl_div, x, target, loss, grad_x, detail::to_c(options));
}
inline void kl_div_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                        const ConstTensor& target, const Tensor& grad_x,
                        const KlDivOptions& options = {}, const Tensor& grad_target = {}) {
  detail::call(context, oar_kl_div_grad, upstream, x, target, grad_x, grad_target,
               detail::to_c(options));
}

inline void poisson_nll_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                             const Tensor& loss, const PoissonNllLossOptions& options = {},
                             const Tensor& grad_x = {}) {
  detail::call(context, oar_poisson_nll_loss, x, target, loss, grad_x, detail::to_c(options));
}
inline void poisson_nll_loss_grad(Context& context, const ConstTensor& upstream,
                                  const ConstTensor& x, const ConstTensor& target,
                                  const Tensor& grad_x, const PoissonNllLossOptions& options = {},
                                  const Tensor& grad_target = {}) {
  detail::call(context, oar_poisson_nll_loss_grad, upstream, x, target, grad_x, grad_target,
               detail::to_c(options));
}

inline void gaussian_nll_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                              const ConstTensor& var, const Tensor& loss,
                              const GaussianNllLossOptions& options = {}, const Tensor& grad_x = {},
                              const Tensor& grad_var = {}) {
  detail::call(context, oar_gaussian_nll_loss, x, target, var, loss, grad_x, grad_var,
               detail::to_c(options));
}
inline void gaussian_nll_loss_grad(Context& context, const ConstTensor& upstream,
                                   const ConstTensor& x, const ConstTensor& target,
                                   const ConstTensor& var, const Tensor& grad_x,
                                   const GaussianNllLossOptions& options = {},
                                   const Tensor& grad_var = {}, const Tensor& grad_target = {}) {
  detail::call(context, oar_gaussian_nll_loss_grad, upstream, x, target, var, grad_x, grad_var,
               grad_target, detail::to_c(options));
}

inline void sigmoid_focal_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                               const Tensor& loss, const SigmoidFocalLossOptions& options = {},
                               const Tensor& grad_x = {}) {
  detail::call(context, oar_sigmoid_focal_loss, x, target, options.normalizer, loss, grad_x,
               detail::to_c(options));
}
inline void sigmoid_focal_loss_grad(Context& context, const ConstTensor& upstream,
                                    const ConstTensor& x, const ConstTensor& target,
                                    const Tensor& grad_x,
                                    const SigmoidFocalLossOptions& options = {},
                                    const Tensor& grad_target = {}) {
  detail::call(context, oar_sigmoid_focal_loss_grad, upstream, x, target, options.normalizer,
               grad_x, grad_target, detail::to_c(options));
}

inline void log_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                     const Tensor& loss, const LogLossOptions& options = {},
                     const Tensor& grad_x = {}) {
  detail::call(context, oar_log_loss, x, target, loss, grad_x, detail::to_c(options));
}
inline void log_loss_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                          const ConstTensor& target, const Tensor& grad_x,
                          const LogLossOptions& options = {}, const Tensor& grad_target = {}) {
  detail::call(context, oar_log_loss_grad, upstream, x, target, grad_x, grad_target,
               detail::to_c(options));
}

// ---- Losses of rows ----

inline void nll_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                     const Tensor& loss, const NllLossOptions& options = {},
                     const Tensor& grad_x = {}) {
  detail::call(context, oar_nll_loss, x, target, options.weight, options.divisor_tensor, loss,
               grad_x, detail::to_c(options));
}
inline void nll_loss_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                          const ConstTensor& target, const Tensor& grad_x,
                          const NllLossOptions& options = {}) {
  detail::call(context, oar_nll_loss_grad, upstream, x, target, options.weight,
               options.divisor_tensor, grad_x, detail::to_c(options));
}

inline void multi_margin_loss(Context& context, const ConstTensor& x, const ConstTensor& target,
                              const Tensor& loss, const MultiMarginLossOptions& options = {},
                              const Tensor& grad_x = {}) {
  detail::call(context, oar_multi_margin_loss, x, target, options.weight, loss, grad_x,
               detail::to_c(options));
}
inline void multi_margin_loss_grad(Context& context, const ConstTensor& upstream,
                                   const ConstTensor& x, const ConstTensor& target,
                                   const Tensor& grad_x,
                                   const MultiMarginLossOptions& options = {}) {
  detail::call(context, oar_multi_margin_loss_grad, upstream, x, target, options.weight, grad_x,
               detail::to_c(options));
}

inline void multilabel_soft_margin_loss(Context& context, const ConstTensor& x,
                                        const ConstTensor& target, const Tensor& loss,
                                        const MultilabelSoftMarginLossOptions& options = {},
                                        const Tensor& grad_x = {}) {
  detail::call(context, oar_multilabel_soft_margin_loss, x, target, options.weight, loss, grad_x,
               detail::to_c(options));
}
inline void multilabel_soft_margin_loss_grad(Context& context, const ConstTensor& upstream,
                                             const ConstTensor& x, const ConstTensor& target,
                                             const Tensor& grad_x,
                                             const MultilabelSoftMarginLossOptions& options = {},
                                             const Tensor& grad_target = {}) {
  detail::call(context, oar_multilabel_soft_margin_loss_grad, upstream, x, target, options.weight,
               grad_x, grad_target, detail::to_c(options));
}

}  // namespace oarlock

#endif  // OARLOCK_LOSSES_HPP_
