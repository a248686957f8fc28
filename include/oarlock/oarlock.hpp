// Oarlock's C++ API: the ops of <oarlock/oarlock.h>, typed, and throwing oarlock::Error.
//
// An op takes a context, its inputs, its first output, its options, and then any optional tensors
// that the options do not hold. An op and its _grad op take the same options, and those hold the
// forward op's optional inputs. Pass {} for a gradient that is not wanted.
#ifndef OARLOCK_OARLOCK_HPP_
#define OARLOCK_OARLOCK_HPP_

#include <oarlock/activations.hpp>
#include <oarlock/device.hpp>
#include <oarlock/losses.hpp>
#include <oarlock/options.hpp>
#include <oarlock/shards.hpp>
#include <oarlock/types.hpp>

namespace oarlock {

inline std::string version() { return oar_version(); }

// The size of Oarlock's own thread pool. 0 restores the default.
inline void set_num_threads(int32_t count) { detail::check(oar_set_num_threads(count)); }
inline int32_t get_num_threads() {
  int32_t count = 0;
  detail::check(oar_get_num_threads(&count));
  return count;
}

// ---- The softmax family ----

inline void softmax(Context& context, const ConstTensor& x, const Tensor& y,
                    const SoftmaxOptions& options = {}) {
  detail::call(context, oar_softmax, x, options.mask, y, detail::to_c(options));
}
inline void softmax_grad(Context& context, const ConstTensor& upstream, const ConstTensor& y,
                         const Tensor& grad_x, const SoftmaxOptions& options = {},
                         const Tensor& grad_mask = {}) {
  detail::call(context, oar_softmax_grad, upstream, y, grad_x, grad_mask, detail::to_c(options));
}

inline void log_softmax(Context& context, const ConstTensor& x, const Tensor& y,
                        const LogSoftmaxOptions& options = {}) {
  detail::call(context, oar_log_softmax, x, y, detail::to_c(options));
}
inline void log_softmax_grad(Context& context, const ConstTensor& upstream, const ConstTensor& y,
                             const Tensor& grad_x, const LogSoftmaxOptions& options = {}) {
  detail::call(context, oar_log_softmax_grad, upstream, y, grad_x, detail::to_c(options));
}

inline void logsumexp(Context& context, const ConstTensor& x, const Tensor& y,
                      const LogsumexpOptions& options = {}) {
  detail::call(context, oar_logsumexp, x, y, detail::to_c(options));
}
inline void logsumexp_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                           const Tensor& grad_x, const LogsumexpOptions& options = {}) {
  detail::call(context, oar_logsumexp_grad, upstream, x, grad_x, detail::to_c(options));
}

// ---- Softmax cross-entropy ----

inline void cross_entropy(Context& context, const ConstTensor& logits, const ConstTensor& target,
                          const Tensor& loss, const CrossEntropyOptions& options = {},
                          const CrossEntropyOutputs& outputs = {}) {
  detail::call(context, oar_cross_entropy, logits, target, options.weight, options.divisor_tensor,
               loss, outputs.softmax, outputs.stats, outputs.grad_logits, detail::to_c(options));
}
inline void cross_entropy_grad(Context& context, const ConstTensor& upstream,
                               const ConstTensor& logits, const ConstTensor& target,
                               const Tensor& grad_logits, const CrossEntropyOptions& options = {},
                               const ConstTensor& stats = {},
                               const ConstTensor& softmax_upstream = {},
                               const Tensor& grad_target = {}) {
  detail::call(context, oar_cross_entropy_grad, upstream, logits, target, options.weight,
               options.divisor_tensor, stats, softmax_upstream, grad_logits, grad_target,
               detail::to_c(options));
}
inline void cross_entropy_grad_from_softmax(Context& context, const ConstTensor& upstream,
                                            const ConstTensor& softmax, const ConstTensor& target,
                                            const Tensor& grad_logits,
                                            const CrossEntropyOptions& options = {},
                                            const ConstTensor& stats = {},
                                            const ConstTensor& softmax_upstream = {}) {
  detail::call(context, oar_cross_entropy_grad_from_softmax, upstream, softmax, target,
               options.weight, options.divisor_tensor, stats, softmax_upstream, grad_logits,
               detail::to_c(options));
}

// ---- The language-model head ----

inline void linear_cross_entropy(Context& context, const ConstTensor& input,
                                 const ConstTensor& linear_weight, const ConstTensor& target,
                                 const Tensor& loss, const LinearCrossEntropyOptions& options = {},
                                 const LinearCrossEntropyOutputs& outputs = {}) {
  detail::call(context, oar_linear_cross_entropy, input, linear_weight, target, options.linear_bias,
               options.weight, options.divisor_tensor, loss, outputs.stats, outputs.grad_input,
               outputs.grad_linear_weight, outputs.grad_linear_bias, detail::to_c(options));
}
inline void linear_cross_entropy_grad(Context& context, const ConstTensor& upstream,
                                      const ConstTensor& input, const ConstTensor& linear_weight,
                                      const ConstTensor& target, const Tensor& grad_input,
                                      const Tensor& grad_linear_weight,
                                      const LinearCrossEntropyOptions& options = {},
                                      const ConstTensor& stats = {},
                                      const Tensor& grad_linear_bias = {}) {
  detail::call(context, oar_linear_cross_entropy_grad, upstream, input, linear_weight, target,
               options.linear_bias, options.weight, options.divisor_tensor, stats, grad_input,
               grad_linear_weight, grad_linear_bias, detail::to_c(options));
}

inline void token_scores(Context& context, const ConstTensor& input,
                         const ConstTensor& linear_weight, const ConstTensor& target,
                         const Tensor& logprob, const TokenScoresOptions& options = {},
                         const TokenScoresOutputs& outputs = {}) {
  detail::call(context, oar_token_scores, input, linear_weight, target, options.linear_bias,
               logprob, outputs.entropy, outputs.argmax, outputs.stats, detail::to_c(options));
}
inline void token_scores_grad(Context& context, const ConstTensor& upstream,
                              const ConstTensor& input, const ConstTensor& linear_weight,
                              const ConstTensor& target, const Tensor& grad_input,
                              const Tensor& grad_linear_weight,
                              const TokenScoresOptions& options = {}, const ConstTensor& stats = {},
                              const ConstTensor& entropy_upstream = {},
                              const Tensor& grad_linear_bias = {}) {
  detail::call(context, oar_token_scores_grad, upstream, input, linear_weight, target,
               options.linear_bias, stats, entropy_upstream, grad_input, grad_linear_weight,
               grad_linear_bias, detail::to_c(options));
}

inline void linear_kl_div(Context& context, const ConstTensor& input,
                          const ConstTensor& linear_weight, const Tensor& loss,
                          const LinearKlDivOptions& options,
                          const LinearKlDivOutputs& outputs = {}) {
  detail::call(context, oar_linear_kl_div, input, linear_weight, options.teacher_input,
               options.teacher_weight, options.teacher_logprobs, options.teacher_indices,
               options.mask, loss, outputs.grad_input, outputs.grad_linear_weight,
               detail::to_c(options));
}
inline void linear_kl_div_grad(Context& context, const ConstTensor& upstream,
                               const ConstTensor& input, const ConstTensor& linear_weight,
                               const Tensor& grad_input, const Tensor& grad_linear_weight,
                               const LinearKlDivOptions& options) {
  detail::call(context, oar_linear_kl_div_grad, upstream, input, linear_weight,
               options.teacher_input, options.teacher_weight, options.teacher_logprobs,
               options.teacher_indices, options.mask, grad_input, grad_linear_weight,
               detail::to_c(options));
}

}  // namespace oarlock

#endif  // OARLOCK_OARLOCK_HPP_
