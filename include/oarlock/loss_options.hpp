// The options of the losses in <oarlock/losses.hpp>. <oarlock/loss_options.h> explains the fields.
// Later releases only append to these structs.
#ifndef OARLOCK_LOSS_OPTIONS_HPP_
#define OARLOCK_LOSS_OPTIONS_HPP_

#include <oarlock/options.hpp>

namespace oarlock {

// For the losses that have no option but the reduction and a weight.
struct WeightedLossOptions {
  Reduction reduction = Reduction::kMean;
  ConstTensor weight = {};
};

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::kMean;
  double beta = 1;
};

struct HuberLossOptions {
  Reduction reduction = Reduction::kMean;
  double delta = 1;
  ConstTensor weight = {};
};

struct HingeEmbeddingLossOptions {
  Reduction reduction = Reduction::kMean;
  double margin = 1;
};

struct MarginRankingLossOptions {
  Reduction reduction = Reduction::kMean;
  double margin = 0;
};

struct KlDivOptions {
  Reduction reduction = Reduction::kMean;
  bool log_target = false;
};

struct PoissonNllLossOptions {
  Reduction reduction = Reduction::kMean;
  bool log_input = true;
  bool full = false;
  double eps = 1e-8;
};

struct GaussianNllLossOptions {
  Reduction reduction = Reduction::kMean;
  bool full = false;
  double eps = 1e-6;
};

struct SigmoidFocalLossOptions {
  Reduction reduction = Reduction::kNone;
  double alpha = 0.25;
  double gamma = 2;
  ConstTensor normalizer = {};
};

struct LogLossOptions {
  Reduction reduction = Reduction::kNone;
  double epsilon = 1e-4;
};

struct NllLossOptions {
  int64_t axis = -1;
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::kMean;
  double divisor = 0;  // 0: the kept rows' weights
  ConstTensor weight = {};
  ConstTensor divisor_tensor = {};
};

struct MultiMarginLossOptions {
  int64_t axis = -1;
  Reduction reduction = Reduction::kMean;
  int64_t p = 1;
  double margin = 1;
  ConstTensor weight = {};
};

struct MultilabelSoftMarginLossOptions {
  int64_t axis = -1;
  Reduction reduction = Reduction::kMean;
  ConstTensor weight = {};
};

namespace detail {

inline auto to_c(const WeightedLossOptions& o) { return pack<oar_loss_options>(o.reduction); }
inline auto to_c(const SmoothL1LossOptions& o) {
  return pack<oar_smooth_l1_loss_options>(o.reduction, o.beta);
}
inline auto to_c(const HuberLossOptions& o) {
  return pack<oar_huber_loss_options>(o.reduction, o.delta);
}
inline auto to_c(const HingeEmbeddingLossOptions& o) {
  return pack<oar_hinge_embedding_loss_options>(o.reduction, o.margin);
}
inline auto to_c(const MarginRankingLossOptions& o) {
  return pack<oar_margin_ranking_loss_options>(o.reduction, o.margin);
}
inline auto to_c(const KlDivOptions& o) {
  return pack<oar_kl_div_options>(o.reduction, o.log_target);
}
inline auto to_c(const PoissonNllLossOptions& o) {
  return pack<oar_poisson_nll_loss_options>(o.reduction, o.log_input, o.full, o.eps);
}
inline auto to_c(const GaussianNllLossOptions& o) {
  return pack<oar_gaussian_nll_loss_options>(o.reduction, o.full, o.eps);
}
inline auto to_c(const SigmoidFocalLossOptions& o) {
  return pack<oar_sigmoid_focal_loss_options>(o.reduction, o.alpha, o.gamma);
}
inline auto to_c(const LogLossOptions& o) {
  return pack<oar_log_loss_options>(o.reduction, o.epsilon);
}
inline auto to_c(const NllLossOptions& o) {
  return pack<oar_nll_loss_options>(o.axis, o.ignore_index, o.reduction, o.divisor);
}
inline auto to_c(const MultiMarginLossOptions& o) {
  return pack<oar_multi_margin_loss_options>(o.axis, o.reduction, o.p, o.margin);
}
inline auto to_c(const MultilabelSoftMarginLossOptions& o) {
  return pack<oar_multilabel_soft_margin_loss_options>(o.axis, o.reduction);
}

}  // namespace detail
}  // namespace oarlock

#endif  // OARLOCK_LOSS_OPTIONS_HPP_
