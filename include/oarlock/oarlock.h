/* Oarlock's C API.
 *
 * An op takes a context, its inputs, its outputs and its options, in that order. The caller owns
 * all memory. Arguments marked "optional" may be NULL, and an output that is NULL is not computed.
 * A _grad op takes the gradient of the forward result (`upstream`), then what the forward op read
 * or wrote.
 *
 * An output marked "in place" may be the very same view as an input of its shape and dtype; any
 * other overlap is an error. A call that fails changes no input, with one exception: an
 * asynchronous device finds a bad value late, when an in-place output has been written (see
 * docs/devices.md). Calls may run on many threads at once. docs/ops.md defines each op. */
#ifndef OARLOCK_OARLOCK_H_
#define OARLOCK_OARLOCK_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/activations.h>
#include <oarlock/device.h>
#include <oarlock/losses.h>
#include <oarlock/options.h>
#include <oarlock/shards.h>
#include <oarlock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, as "major.minor.patch". */
OAR_API const char* oar_version(void);

/* The message of this thread's last failed call. It lasts until the next failure on this thread. */
OAR_API const char* oar_last_error(void);

/* How many threads Oarlock's own pool uses, the caller's included. The default, which 0 restores,
 * is OARLOCK_NUM_THREADS, or else what the process's CPU affinity and quota allow. */
OAR_API oar_status oar_set_num_threads(int32_t count);
OAR_API oar_status oar_get_num_threads(int32_t* count);

/* ---- The softmax family. For a 16-bit `x`, `y` may be f32. Outputs with the shape of `x` may be
 * in place, `grad_mask` aside. ---- */

/* `mask` (optional) broadcasts to `x`: bool, where true keeps, or a float type, which is added. */
OAR_API oar_status oar_softmax(const oar_context* context, const oar_tensor* x,
                               const oar_tensor* mask, const oar_tensor* y,
                               const oar_softmax_options* options);
/* Both outputs are optional. `grad_mask` has the shape of `y`: sum it over broadcast axes. */
OAR_API oar_status oar_softmax_grad(const oar_context* context, const oar_tensor* upstream,
                                    const oar_tensor* y, const oar_tensor* grad_x,
                                    const oar_tensor* grad_mask,
                                    const oar_softmax_options* options);

OAR_API oar_status oar_log_softmax(const oar_context* context, const oar_tensor* x,
                                   const oar_tensor* y, const oar_log_softmax_options* options);
OAR_API oar_status oar_log_softmax_grad(const oar_context* context, const oar_tensor* upstream,
                                        const oar_tensor* y, const oar_tensor* grad_x,
                                        const oar_log_softmax_options* options);

OAR_API oar_status oar_logsumexp(const oar_context* context, const oar_tensor* x,
                                 const oar_tensor* y, const oar_logsumexp_options* options);
OAR_API oar_status oar_logsumexp_grad(const oar_context* context, const oar_tensor* upstream,
                                      const oar_tensor* x, const oar_tensor* grad_x,
                                      const oar_logsumexp_options* options);

/* ---- Softmax cross-entropy. "Rows" is the shape of `logits` without the class axis. ----
 *
 * target       class labels (i64, i32, u8) shaped as the rows, or probabilities shaped as `logits`
 * weight       optional, one per class
 * divisor      optional, one element: the option of that name, as a tensor
 * loss         one element, or shaped as the rows without a reduction; may be f32 for 16-bit logits
 * softmax      optional, shaped as `logits`
 * stats        optional, [2, rows...], f32 (f64 for f64 logits): each row's maximum and log-sum
 * grad_logits  optional: the gradient for an upstream of 1, made in the same pass; may be `logits`
 */
OAR_API oar_status oar_cross_entropy(const oar_context* context, const oar_tensor* logits,
                                     const oar_tensor* target, const oar_tensor* weight,
                                     const oar_tensor* divisor, const oar_tensor* loss,
                                     const oar_tensor* softmax, const oar_tensor* stats,
                                     const oar_tensor* grad_logits,
                                     const oar_cross_entropy_options* options);

/* `stats` (optional) saves two passes over the logits. `softmax_upstream` (optional) is the
 * gradient of the `softmax` output. Both outputs are optional; `grad_logits` may be `logits`, and
 * `grad_target` needs a target of probabilities. */
OAR_API oar_status oar_cross_entropy_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* logits,
    const oar_tensor* target, const oar_tensor* weight, const oar_tensor* divisor,
    const oar_tensor* stats, const oar_tensor* softmax_upstream, const oar_tensor* grad_logits,
    const oar_tensor* grad_target, const oar_cross_entropy_options* options);

/* The gradient from the saved softmax, for callers that did not keep the logits. `grad_logits` may
 * be `softmax`. A z_loss needs `stats`. A soft cap is refused: its slope needs the logits. */
OAR_API oar_status oar_cross_entropy_grad_from_softmax(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* softmax,
    const oar_tensor* target, const oar_tensor* weight, const oar_tensor* divisor,
    const oar_tensor* stats, const oar_tensor* softmax_upstream, const oar_tensor* grad_logits,
    const oar_cross_entropy_options* options);

/* ---- The language-model head: from hidden states to a loss or to scores, without the logits.
 * "Tokens" is the shape of `input` without its last axis. These ops need a workspace. ----
 *
 * input          [tokens..., width]
 * linear_weight  [classes, width], of any float type
 * linear_bias    optional, [classes]
 * target         class labels (i64, i32, u8), shaped as the tokens
 * stats          optional, [2, tokens...], as oar_cross_entropy's; a _grad op can do without
 * grad_*         optional, with the shape and dtype of that input, or f32 for a 16-bit one */

/* `weight`, `divisor` and `loss` are as oar_cross_entropy's. The gradients are for an upstream of
 * 1, and cost one matrix product less here than in a call of their own. */
OAR_API oar_status oar_linear_cross_entropy(
    const oar_context* context, const oar_tensor* input, const oar_tensor* linear_weight,
    const oar_tensor* target, const oar_tensor* linear_bias, const oar_tensor* weight,
    const oar_tensor* divisor, const oar_tensor* loss, const oar_tensor* stats,
    const oar_tensor* grad_input, const oar_tensor* grad_linear_weight,
    const oar_tensor* grad_linear_bias, const oar_linear_cross_entropy_options* options);
OAR_API oar_status oar_linear_cross_entropy_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* input,
    const oar_tensor* linear_weight, const oar_tensor* target, const oar_tensor* linear_bias,
    const oar_tensor* weight, const oar_tensor* divisor, const oar_tensor* stats,
    const oar_tensor* grad_input, const oar_tensor* grad_linear_weight,
    const oar_tensor* grad_linear_bias, const oar_linear_cross_entropy_options* options);

/* `logprob`, `entropy` (optional) and `argmax` (optional, i64) are shaped as the tokens. The first
 * two may be f32 for a 16-bit `input`. */
OAR_API oar_status oar_token_scores(const oar_context* context, const oar_tensor* input,
                                    const oar_tensor* linear_weight, const oar_tensor* target,
                                    const oar_tensor* linear_bias, const oar_tensor* logprob,
                                    const oar_tensor* entropy, const oar_tensor* argmax,
                                    const oar_tensor* stats,
                                    const oar_token_scores_options* options);
/* `upstream` is the gradient of `logprob`. Either upstream may be NULL, for zeros. */
OAR_API oar_status oar_token_scores_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* input,
    const oar_tensor* linear_weight, const oar_tensor* target, const oar_tensor* linear_bias,
    const oar_tensor* stats, const oar_tensor* entropy_upstream, const oar_tensor* grad_input,
    const oar_tensor* grad_linear_weight, const oar_tensor* grad_linear_bias,
    const oar_token_scores_options* options);

/* The teacher is either `teacher_input` [tokens..., teacher's width] with `teacher_weight`
 * [classes, teacher's width], or `teacher_logprobs` with `teacher_indices`, both [tokens..., k].
 * `mask` (optional) is bool, shaped as the tokens; true keeps. The gradients are for an upstream
 * of 1. */
OAR_API oar_status oar_linear_kl_div(
    const oar_context* context, const oar_tensor* input, const oar_tensor* linear_weight,
    const oar_tensor* teacher_input, const oar_tensor* teacher_weight,
    const oar_tensor* teacher_logprobs, const oar_tensor* teacher_indices, const oar_tensor* mask,
    const oar_tensor* loss, const oar_tensor* grad_input, const oar_tensor* grad_linear_weight,
    const oar_linear_kl_div_options* options);
OAR_API oar_status oar_linear_kl_div_grad(
    const oar_context* context, const oar_tensor* upstream, const oar_tensor* input,
    const oar_tensor* linear_weight, const oar_tensor* teacher_input,
    const oar_tensor* teacher_weight, const oar_tensor* teacher_logprobs,
    const oar_tensor* teacher_indices, const oar_tensor* mask, const oar_tensor* grad_input,
    const oar_tensor* grad_linear_weight, const oar_linear_kl_div_options* options);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_OARLOCK_H_ */
