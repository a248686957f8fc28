// The objective of linear_cross_entropy. See objective.h.
#include "backends/cpu/head/compensated_sum.h"
#include "backends/cpu/head/objective_parts.h"
#include "backends/cpu/reduction.h"

namespace oar::cpu::head {
namespace {

class CrossEntropy : public Loss<scalar::CrossEntropy> {
 public:
  explicit CrossEntropy(const Arguments& arguments)
      : Loss(arguments),
        options_(arguments.options<oar_linear_cross_entropy_options>()),
        labels_(arguments, options_.ignore_index),
        weights_(arguments.input(Role::kWeight)),
        divisor_tensor_(arguments.input(Role::kDivisor)),
        dense_weights_(options_.label_smoothing) {
    const auto classes = static_cast<double>(std::max<int64_t>(arguments.classes(), 1));
    reading = {.scale = options_.logit_scale,
               .softcap = options_.softcap,
               .spread = options_.label_smoothing / classes};
    picks = 1;
    scratch_bytes = options_.scratch_bytes;
    allows_bfloat16 = options_.allow_bfloat16 != 0;
    sampling = {options_.gradient_sampling, options_.seed};
  }

  bool keeps(int64_t position) const override { return labels_.keeps(position); }

  void prepare(int64_t kept_tokens) override {
    const std::optional<double> fixed = fixed_divisor(options_, divisor_tensor_);
    formula_ = {options_.z_loss, Denominator::of(fixed ? *fixed : kept_weight(kept_tokens)),
                Denominator::of(fixed.value_or(static_cast<double>(kept_tokens)))};
    if (weights_ == nullptr || reading.spread == 0) return;
    CompensatedSum sum;
    for (int64_t i = 0; i < weights_->size(); ++i) sum += load(*weights_, i);
    dense_weights_ = reading.spread * sum.value();
  }

  void pick(Token& token) const override {
    const int64_t label = labels_.at(token.position);
    const double weight = weights_ != nullptr ? load(*weights_, label) : 1;
    token.picks[0] = {label, weight * (1 - options_.label_smoothing)};
  }

  void set_slope(Token& token) const override {
    token.slope = formula_.slope(token.normaliser, total_weight(token), upstream_of(token));
  }

 private:
  double total_weight(const Token& token) const {
    return token.picks[0].target_weight + dense_weights_;
  }

  double loss_of(const Token& token) const override {
    Stats stats = token.student;
    stats.add_target(token.picks[0].target_weight, token.picks[0].logit);
    return formula_.value(stats.normaliser(), total_weight(token), stats.target_gap);
  }

  double kept_weight(int64_t kept_tokens) const {
    if (weights_ == nullptr) return static_cast<double>(kept_tokens);
    CompensatedSum sum;
    for (int64_t i = 0; i < labels_.count(); ++i) {
      if (keeps(i)) sum += load(*weights_, labels_.at(i));
    }
    return sum.value();
  }

  oar_linear_cross_entropy_options options_;
  Labels labels_;
  const Tensor* weights_;
  const Tensor* divisor_tensor_;
  double dense_weights_;  // the sum of smoothing's target weights, known without measuring
};

}  // namespace

const Op kLinearCrossEntropy = op_with<CrossEntropy>();

}  // namespace oar::cpu::head
