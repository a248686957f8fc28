// The activations of <oarlock/activations.h>. <oarlock/oarlock.hpp> includes this, and gives the
// rules for every call. Later releases only append to the option structs.
#ifndef OARLOCK_ACTIVATIONS_HPP_
#define OARLOCK_ACTIVATIONS_HPP_

#include <oarlock/options.hpp>
#include <oarlock/types.hpp>

#include <limits>

namespace oarlock {

struct LeakyReluOptions {
  double negative_slope = 0.01;
};

struct EluOptions {
  double alpha = 1;
};

struct CeluOptions {
  double alpha = 1;
};

struct SeluOptions {
  double alpha = 1.6732632423543772;
  double gamma = 1.0507009873554805;
};

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;
};

struct HardtanhOptions {
  double min_val = -1;
  double max_val = 1;
};

struct HardsigmoidOptions {
  double alpha = 1.0 / 6;
  double beta = 0.5;
};

struct HardshrinkOptions {
  double lambd = 0.5;
};

struct SoftshrinkOptions {
  double lambd = 0.5;
  double bias = std::numeric_limits<double>::quiet_NaN();  // NaN: lambd
};

struct ThresholdOptions {
  double threshold = 1;
  double value = 0;
};

struct GluOptions {
  int64_t axis = -1;
};

struct SoftminOptions {
  int64_t axis = -1;
};

namespace detail {

inline auto to_c(const LeakyReluOptions& o) {
  return pack<oar_leaky_relu_options>(o.negative_slope);
}
inline auto to_c(const EluOptions& o) { return pack<oar_elu_options>(o.alpha); }
inline auto to_c(const CeluOptions& o) { return pack<oar_celu_options>(o.alpha); }
inline auto to_c(const SeluOptions& o) { return pack<oar_selu_options>(o.alpha, o.gamma); }
inline auto to_c(const SoftplusOptions& o) {
  return pack<oar_softplus_options>(o.beta, o.threshold);
}
inline auto to_c(const HardtanhOptions& o) {
  return pack<oar_hardtanh_options>(o.min_val, o.max_val);
}
inline auto to_c(const HardsigmoidOptions& o) {
  return pack<oar_hardsigmoid_options>(o.alpha, o.beta);
}
inline auto to_c(const HardshrinkOptions& o) { return pack<oar_hardshrink_options>(o.lambd); }
inline auto to_c(const SoftshrinkOptions& o) {
  return pack<oar_softshrink_options>(o.lambd, o.bias);
}
inline auto to_c(const ThresholdOptions& o) {
  return pack<oar_threshold_options>(o.threshold, o.value);
}
inline auto to_c(const GluOptions& o) { return pack<oar_glu_options>(o.axis); }
inline auto to_c(const SoftminOptions& o) { return pack<oar_softmin_options>(o.axis); }

}  // namespace detail

inline void relu(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_relu, x, y);
}
inline void relu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& y,
                      const Tensor& grad_x) {
  detail::call(context, oar_relu_grad, upstream, y, grad_x);
}

inline void tanh(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_tanh, x, y);
}
inline void tanh_grad(Context& context, const ConstTensor& upstream, const ConstTensor& y,
                      const Tensor& grad_x) {
  detail::call(context, oar_tanh_grad, upstream, y, grad_x);
}

inline void sigmoid(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_sigmoid, x, y);
}
inline void sigmoid_grad(Context& context, const ConstTensor& upstream, const ConstTensor& y,
                         const Tensor& grad_x) {
  detail::call(context, oar_sigmoid_grad, upstream, y, grad_x);
}

inline void silu(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_silu, x, y);
}
inline void silu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                      const Tensor& grad_x) {
  detail::call(context, oar_silu_grad, upstream, x, grad_x);
}

inline void gelu(Context& context, const ConstTensor& x, const Tensor& y,
                 const GeluOptions& options = {}) {
  detail::call(context, oar_gelu, x, y, detail::to_c(options));
}
inline void gelu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                      const Tensor& grad_x, const GeluOptions& options = {}) {
  detail::call(context, oar_gelu_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void relu6(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_relu6, x, y);
}
inline void relu6_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                       const Tensor& grad_x) {
  detail::call(context, oar_relu6_grad, upstream, x, grad_x);
}

inline void leaky_relu(Context& context, const ConstTensor& x, const Tensor& y,
                       const LeakyReluOptions& options = {}) {
  detail::call(context, oar_leaky_relu, x, y, detail::to_c(options));
}
inline void leaky_relu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                            const Tensor& grad_x, const LeakyReluOptions& options = {}) {
  detail::call(context, oar_leaky_relu_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void elu(Context& context, const ConstTensor& x, const Tensor& y,
                const EluOptions& options = {}) {
  detail::call(context, oar_elu, x, y, detail::to_c(options));
}
inline void elu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                     const Tensor& grad_x, const EluOptions& options = {}) {
  detail::call(context, oar_elu_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void celu(Context& context, const ConstTensor& x, const Tensor& y,
                 const CeluOptions& options = {}) {
  detail::call(context, oar_celu, x, y, detail::to_c(options));
}
inline void celu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                      const Tensor& grad_x, const CeluOptions& options = {}) {
  detail::call(context, oar_celu_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void selu(Context& context, const ConstTensor& x, const Tensor& y,
                 const SeluOptions& options = {}) {
  detail::call(context, oar_selu, x, y, detail::to_c(options));
}
inline void selu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                      const Tensor& grad_x, const SeluOptions& options = {}) {
  detail::call(context, oar_selu_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void softplus(Context& context, const ConstTensor& x, const Tensor& y,
                     const SoftplusOptions& options = {}) {
  detail::call(context, oar_softplus, x, y, detail::to_c(options));
}
inline void softplus_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                          const Tensor& grad_x, const SoftplusOptions& options = {}) {
  detail::call(context, oar_softplus_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void softsign(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_softsign, x, y);
}
inline void softsign_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                          const Tensor& grad_x) {
  detail::call(context, oar_softsign_grad, upstream, x, grad_x);
}

inline void mish(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_mish, x, y);
}
inline void mish_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                      const Tensor& grad_x) {
  detail::call(context, oar_mish_grad, upstream, x, grad_x);
}

inline void logsigmoid(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_logsigmoid, x, y);
}
inline void logsigmoid_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                            const Tensor& grad_x) {
  detail::call(context, oar_logsigmoid_grad, upstream, x, grad_x);
}

inline void hardtanh(Context& context, const ConstTensor& x, const Tensor& y,
                     const HardtanhOptions& options = {}) {
  detail::call(context, oar_hardtanh, x, y, detail::to_c(options));
}
inline void hardtanh_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                          const Tensor& grad_x, const HardtanhOptions& options = {}) {
  detail::call(context, oar_hardtanh_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void hardsigmoid(Context& context, const ConstTensor& x, const Tensor& y,
                        const HardsigmoidOptions& options = {}) {
  detail::call(context, oar_hardsigmoid, x, y, detail::to_c(options));
}
inline void hardsigmoid_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                             const Tensor& grad_x, const HardsigmoidOptions& options = {}) {
  detail::call(context, oar_hardsigmoid_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void hardswish(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_hardswish, x, y);
}
inline void hardswish_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                           const Tensor& grad_x) {
  detail::call(context, oar_hardswish_grad, upstream, x, grad_x);
}

inline void hardshrink(Context& context, const ConstTensor& x, const Tensor& y,
                       const HardshrinkOptions& options = {}) {
  detail::call(context, oar_hardshrink, x, y, detail::to_c(options));
}
inline void hardshrink_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                            const Tensor& grad_x, const HardshrinkOptions& options = {}) {
  detail::call(context, oar_hardshrink_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void softshrink(Context& context, const ConstTensor& x, const Tensor& y,
                       const SoftshrinkOptions& options = {}) {
  detail::call(context, oar_softshrink, x, y, detail::to_c(options));
}
inline void softshrink_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                            const Tensor& grad_x, const SoftshrinkOptions& options = {}) {
  detail::call(context, oar_softshrink_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void tanhshrink(Context& context, const ConstTensor& x, const Tensor& y) {
  detail::call(context, oar_tanhshrink, x, y);
}
inline void tanhshrink_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                            const Tensor& grad_x) {
  detail::call(context, oar_tanhshrink_grad, upstream, x, grad_x);
}

inline void threshold(Context& context, const ConstTensor& x, const Tensor& y,
                      const ThresholdOptions& options = {}) {
  detail::call(context, oar_threshold, x, y, detail::to_c(options));
}
inline void threshold_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                           const Tensor& grad_x, const ThresholdOptions& options = {}) {
  detail::call(context, oar_threshold_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void softmin(Context& context, const ConstTensor& x, const Tensor& y,
                    const SoftminOptions& options = {}) {
  detail::call(context, oar_softmin, x, y, detail::to_c(options));
}
inline void softmin_grad(Context& context, const ConstTensor& upstream, const ConstTensor& y,
                         const Tensor& grad_x, const SoftminOptions& options = {}) {
  detail::call(context, oar_softmin_grad, upstream, y, grad_x, detail::to_c(options));
}

inline void prelu(Context& context, const ConstTensor& x, const ConstTensor& weight,
                  const Tensor& y) {
  detail::call(context, oar_prelu, x, weight, y);
}
inline void prelu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                       const ConstTensor& weight, const Tensor& grad_x,
                       const Tensor& grad_weight = {}) {
  detail::call(context, oar_prelu_grad, upstream, x, weight, grad_x, grad_weight);
}

inline void glu(Context& context, const ConstTensor& x, const Tensor& y,
                const GluOptions& options = {}) {
  detail::call(context, oar_glu, x, y, detail::to_c(options));
}
inline void glu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& x,
                     const Tensor& grad_x, const GluOptions& options = {}) {
  detail::call(context, oar_glu_grad, upstream, x, grad_x, detail::to_c(options));
}

inline void swiglu(Context& context, const ConstTensor& gate, const ConstTensor& up,
                   const Tensor& y) {
  detail::call(context, oar_swiglu, gate, up, y);
}
inline void swiglu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& gate,
                        const ConstTensor& up, const Tensor& grad_gate, const Tensor& grad_up) {
  detail::call(context, oar_swiglu_grad, upstream, gate, up, grad_gate, grad_up);
}

inline void geglu(Context& context, const ConstTensor& gate, const ConstTensor& up, const Tensor& y,
                  const GeluOptions& options = {}) {
  detail::call(context, oar_geglu, gate, up, y, detail::to_c(options));
}
inline void geglu_grad(Context& context, const ConstTensor& upstream, const ConstTensor& gate,
                       const ConstTensor& up, const Tensor& grad_gate, const Tensor& grad_up,
                       const GeluOptions& options = {}) {
  detail::call(context, oar_geglu_grad, upstream, gate, up, grad_gate, grad_up,
               detail::to_c(options));
}

}  // namespace oarlock

#endif  // OARLOCK_ACTIVATIONS_HPP_
