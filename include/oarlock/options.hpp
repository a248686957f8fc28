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

}  // namespace detail
}  // namespace oarlock

#endif  // OARLOCK_OPTIONS_HPP_
