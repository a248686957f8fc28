// The C entry points of the ops that have an axis, and of the losses.
#include "api/call.h"

using oar::api::call;

oar_status oar_softmax(const oar_context* context, const oar_tensor* x, const oar_tensor* mask,
                       const oar_tensor* y, const oar_softmax_options* options) {
  return call<"softmax">(context, {x, mask, y}, options);
}

oar_status oar_softmax_grad(const oar_context* context, const oar_tensor* upstream,
                            const oar_tensor* y, const oar_tensor* grad_x,
                            const oar_tensor* grad_mask, const oar_softmax_options* options) {
  return call<"softmax_grad">(context, {upstream, y, grad_x, grad_mask}, options);
}

oar_status oar_log_softmax(const oar_context* context, const oar_tensor* x, const oar_tensor* y,
                           const oar_log_softmax_options* options) {
  return call<"log_softmax">(context, {x, y}, options);
}

oar_status oar_log_softmax_grad(const oar_context* context, const oar_tensor* upstream,
                                const oar_tensor* y, const oar_tensor* grad_x,
                                const oar_log_softmax_options* options) {
  return call<"log_softmax_grad">(context, {upstream, y, grad_x}, options);
}

oar_status oar_logsumexp(const oar_context* context, const oar_tensor* x, const oar_tensor* y,
                         const oar_logsumexp_options* options) {
  return call<"logsumexp">(context, {x, y}, options);
}

oar_status oar_logsumexp_grad(const oar_context* context, const oar_tensor* upstream,
                              const oar_tensor* x, const oar_tensor* grad_x,
                              const oar_logsumexp_options* options) {
  return call<"logsumexp_grad">(context, {upstream, x, grad_x}, options);
}

oar_status oar_cross_entropy(const oar_context* context, const oar_tensor* logits,
                             const oar_tensor* target, const oar_tensor* weight,
                             const oar_tensor* divisor, const oar_tensor* loss,
                             const oar_tensor* softmax, const oar_tensor* stats,
                             const oar_tensor* grad_logits,
                             const oar_cross_entropy_options* options) {
  return call<"cross_entropy">(
      context, {logits, target, weight, divisor, loss, softmax, stats, grad_logits}, options);
}

oar_status oar_cross_entropy_grad(const oar_context* context, const oar_tensor* upstream,
                                  const oar_tensor* logits, const oar_tensor* target,
                                  const oar_tensor* weight, const oar_tensor* divisor,
                                  const oar_tensor* stats, const oar_tensor* softmax_upstream,
                                  const oar_tensor* grad_logits, const oar_tensor* grad_target,
                                  const oar_cross_entropy_options* options) {
  return call<"cross_entropy_grad">(context,
                                    {upstream, logits, target, weight, divisor, stats,
                                     softmax_upstream, grad_logits, grad_target},
                                    options);
}

oar_status oar_cross_entropy_grad_from_softmax(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* softmax,
    const oar_tensor* target, const oar_tensor* weight, const oar_tensor* divisor,
    const oar_tensor* stats, const oar_tensor* softmax_upstream, const oar_tensor* grad_logits,
    const oar_cross_entropy_options* options) {
  return call<"cross_entropy_grad_from_softmax">(
      context, {upstream, softmax, target, weight, divisor, stats, softmax_upstream, grad_logits},
      options);
}

oar_status oar_linear_cross_entropy(const oar_context* context, const oar_tensor* input,
                                    const oar_tensor* linear_weight, const oar_tensor* target,
                                    const oar_tensor* linear_bias, const oar_tensor* weight,
                                    const oar_tensor* divisor, const oar_tensor* loss,
                                    const oar_tensor* stats, const oar_tensor* grad_input,
                                    const oar_tensor* grad_linear_weight,
                                    const oar_tensor* grad_linear_bias,
                                    const oar_linear_cross_entropy_options* options) {
  return call<"linear_cross_entropy">(
      context,
      {input, linear_weight, target, linear_bias, weight, divisor, loss, stats, grad_input,
       grad_linear_weight, grad_linear_bias},
      options);
}

oar_status oar_linear_cross_entropy_grad(const oar_context* context, const oar_tensor* upstream,
                                         const oar_tensor* input, const oar_tensor* linear_weight,
                                         const oar_tensor* target, const oar_tensor* linear_bias,
                                         const oar_tensor* weight, const oar_tensor* divisor,
                                         const oar_tensor* stats, const oar_tensor* grad_input,
                                         const oar_tensor* grad_linear_weight,
                                         const oar_tensor* grad_linear_bias,
                                         const oar_linear_cross_entropy_options* options) {
  return call<"linear_cross_entropy_grad">(
      context,
      {upstream, input, linear_weight, target, linear_bias, weight, divisor, stats, grad_input,
       grad_linear_weight, grad_linear_bias},
      options);
}

oar_status oar_token_scores(const oar_context* context, const oar_tensor* input,
                            const oar_tensor* linear_weight, const oar_tensor* target,
                            const oar_tensor* linear_bias, const oar_tensor* logprob,
                            const oar_tensor* entropy, const oar_tensor* argmax,
                            const oar_tensor* stats, const oar_token_scores_options* options) {
  return call<"token_scores">(
      context, {input, linear_weight, target, linear_bias, logprob, entropy, argmax, stats},
      options);
}

oar_status oar_token_scores_grad(const oar_context* context, const oar_tensor* upstream,
                                 const oar_tensor* input, const oar_tensor* linear_weight,
                                 const oar_tensor* target, const oar_tensor* linear_bias,
                                 const oar_tensor* stats, const oar_tensor* entropy_upstream,
                                 const oar_tensor* grad_input, const oar_tensor* grad_linear_weight,
                                 const oar_tensor* grad_linear_bias,
                                 const oar_token_scores_options* options) {
  return call<"token_scores_grad">(
      context,
      {upstream, input, linear_weight, target, linear_bias, stats, entropy_upstream, grad_input,
       grad_linear_weight, grad_linear_bias},
      options);
}

oar_status oar_linear_kl_div(const oar_context* context, const oar_tensor* input,
                             const oar_tensor* linear_weight, const oar_tensor* teacher_input,
                             const oar_tensor* teacher_weight, const oar_tensor* teacher_logprobs,
                             const oar_tensor* teacher_indices, const oar_tensor* mask,
                             const oar_tensor* loss, const oar_tensor* grad_input,
                             const oar_tensor* grad_linear_weight,
                             const oar_linear_kl_div_options* options) {
  return call<"linear_kl_div">(
      context,
      {input, linear_weight, teacher_input, teacher_weight, teacher_logprobs, teacher_indices, mask,
       loss, grad_input, grad_linear_weight},
      options);
}

oar_status oar_linear_kl_div_grad(const oar_context* context, const oar_tensor* upstream,
                                  const oar_tensor* input, const oar_tensor* linear_weight,
                                  const oar_tensor* teacher_input, const oar_tensor* teacher_weight,
                                  const oar_tensor* teacher_logprobs,
                                  const oar_tensor* teacher_indices, const oar_tensor* mask,
                                  const oar_tensor* grad_input,
                                  const oar_tensor* grad_linear_weight,
                                  const oar_linear_kl_div_options* options) {
  return call<"linear_kl_div_grad">(
      context,
      {upstream, input, linear_weight, teacher_input, teacher_weight, teacher_logprobs,
       teacher_indices, mask, grad_input, grad_linear_weight},
      options);
}
