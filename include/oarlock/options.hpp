// The options of the C++ API. <oarlock/options.h> explains the fields. Later releases only append
// to these structs.
#ifndef OARLOCK_OPTIONS_HPP_
#define OARLOCK_OPTIONS_HPP_

#include <oarlock/types.hpp>

#include <limits>
#include <type_traits>

namespace oarlock {

enum class Reduction : int64_t {
  kNone = OAR_REDUCTION_NONE,
  kSum = OAR_REDUCTION_SUM,
  kMean = OAR_REDUCTION_MEAN,
  kBatchMean = OAR_REDUCTION_BATCHMEAN,  // for kl_div alone
};
enum class GeluForm : int64_t { kExact = OAR_GELU_EXACT, kTanh = OAR_GELU_TANH };
enum class MaskedRows : int64_t { kNan = OAR_MASKED_ROWS_NAN, kZero = OAR_MASKED_ROWS_ZERO };

struct GeluOptions {
  GeluForm approximate = GeluForm::kExact;
};

struct SoftmaxOptions {
  int64_t axis = -1;
  double scale = 1;
  MaskedRows masked_rows = MaskedRows::kNan;
  ConstTensor mask = {};
};

struct LogSoftmaxOptions {
  int64_t axis = -1;
};

struct LogsumexpOptions {
  int64_t axis = -1;
  bool keepdims = false;
};

struct CrossEntropyOptions {
  int64_t axis = -1;
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::kMean;
  double label_smoothing = 0;
  double logit_scale = 1;
  double softcap = 0;  // 0: none
  double z_loss = 0;
  double divisor = 0;  // 0: the kept rows' weights
  ConstTensor weight = {};
  ConstTensor divisor_tensor = {};
};

// What cross_entropy can make in the same pass as the loss.
struct CrossEntropyOutputs {
  Tensor softmax = {};
  Tensor stats = {};
  Tensor grad_logits = {};
};

struct BinaryCrossEntropyOptions {
  Reduction reduction = Reduction::kMean;
  ConstTensor weight = {};
};

struct BinaryCrossEntropyWithLogitsOptions {
  Reduction reduction = Reduction::kMean;
  double ignore_value = std::numeric_limits<double>::quiet_NaN();  // NaN: none
  ConstTensor weight = {};
  ConstTensor pos_weight = {};
};

// For the elementwise losses that have no option but the reduction.
struct LossOptions {
  Reduction reduction = Reduction::kMean;
};

// The head's `scratch_bytes` caps the context's workspace; 0 is the device's default.
struct LinearCrossEntropyOptions {
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::kMean;
  double label_smoothing = 0;
  double logit_scale = 1;
  double softcap = 0;  // 0: none
  double z_loss = 0;
  double divisor = 0;  // 0: the kept tokens' weights
  int64_t scratch_bytes = 0;
  ConstTensor linear_bias = {};
  ConstTensor weight = {};
  ConstTensor divisor_tensor = {};
  double gradient_sampling = 0;  // 0: exact
  int64_t seed = 0;
};

// What linear_cross_entropy can make in the same pass as the loss.
struct LinearCrossEntropyOutputs {
  Tensor stats = {};
  Tensor grad_input = {};
  Tensor grad_linear_weight = {};
  Tensor grad_linear_bias = {};
};

struct TokenScoresOptions {
  int64_t ignore_index = -100;
  double logit_scale = 1;
  double softcap = 0;  // 0: none
  int64_t scratch_bytes = 0;
  ConstTensor linear_bias = {};
};

// What token_scores can make in the same pass as `logprob`.
struct TokenScoresOutputs {
  Tensor entropy = {};
  Tensor argmax = {};
  Tensor stats = {};
};

// The teacher is either its input and weight, or its top log-probabilities and their indices.
struct LinearKlDivOptions {
  double temperature = 1;
  Reduction reduction = Reduction::kMean;
  int64_t scratch_bytes = 0;
  ConstTensor teacher_input = {};
  ConstTensor teacher_weight = {};
  ConstTensor teacher_logprobs = {};
  ConstTensor teacher_indices = {};
  ConstTensor mask = {};
};

// What linear_kl_div can make in the same pass as the loss.
struct LinearKlDivOutputs {
  Tensor grad_input = {};
  Tensor grad_linear_weight = {};
};

namespace detail {

// The C struct's fields are int64_t or double, in the same order.
template <class Struct, class... Fields>
Struct pack(Fields... fields) {
  static_assert(sizeof(Struct) == sizeof(size_t) + 8 * sizeof...(fields), "a field is missing");
  return {sizeof(Struct),
          static_cast<std::conditional_t<std::is_floating_point_v<Fields>, double, int64_t>>(
              fields)...};
}

inline auto to_c(const GeluOptions& o) { return pack<oar_gelu_options>(o.approximate); }
inline auto to_c(const SoftmaxOptions& o) {
  return pack<oar_softmax_options>(o.axis, o.scale, o.masked_rows);
}
inline auto to_c(const LogSoftmaxOptions& o) { return pack<oar_log_softmax_options>(o.axis); }
inline auto to_c(const LogsumexpOptions& o) {
  return pack<oar_logsumexp_options>(o.axis, o.keepdims);
}
inline auto to_c(const CrossEntropyOptions& o) {
  return pack<oar_cross_entropy_options>(o.axis, o.ignore_index, o.reduction, o.label_smoothing,
                                         o.logit_scale, o.softcap, o.z_loss, o.divisor);
}
inline auto to_c(const BinaryCrossEntropyOptions& o) { return pack<oar_loss_options>(o.reduction); }
inline auto to_c(const BinaryCrossEntropyWithLogitsOptions& o) {
  return pack<oar_binary_cross_entropy_with_logits_options>(o.reduction, o.ignore_value);
}
inline auto to_c(const LossOptions& o) { return pack<oar_loss_options>(o.reduction); }
inline auto to_c(const LinearCrossEntropyOptions& o) {
  return pack<oar_linear_cross_entropy_options>(o.ignore_index, o.reduction, o.label_smoothing,
                                                o.logit_scale, o.softcap, o.z_loss, o.divisor,
                                                o.scratch_bytes, o.gradient_sampling, o.seed);
}
inline auto to_c(const TokenScoresOptions& o) {
  return pack<oar_token_scores_options>(o.ignore_index, o.logit_scale, o.softcap, o.scratch_bytes);
}
inline auto to_c(const LinearKlDivOptions& o) {
  return pack<oar_linear_kl_div_options>(o.temperature, o.reduction, o.scratch_bytes);
}

}  // namespace detail
}  // namespace oarlock

#endif  // OARLOCK_OPTIONS_HPP_
