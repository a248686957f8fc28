// How each of the head's ops reads its operands and writes its results. See objective.h.
#include <cstring>

#include "backends/cpu/float_mode.h"
#include "backends/cpu/head/algorithm.h"
#include "backends/cpu/head/compensated_sum.h"
#include "backends/cpu/head/scratch.h"
#include "backends/cpu/reduction.h"

namespace oar::cpu::head {
namespace {

class Labels {
 public:
  Labels(const Arguments& arguments, int64_t ignore_index)
      : target_(*arguments.input(Role::kTarget)), ignore_index_(ignore_index) {}

  int64_t count() const { return target_.size(); }
  int64_t at(int64_t position) const {
    return load_integer(target_.element(position), target_.dtype);
  }
  bool keeps(int64_t position) const { return at(position) != ignore_index_; }

 private:
  const Tensor& target_;
  int64_t ignore_index_;
};

// An objective that has a loss and a reduction.
template <class Formula>
class Loss : public Objective {
 public:
  void skip(int64_t position) const override {
    if (!is_reduced()) store(loss_, position, 0);
  }
  void score(Token& token) const override {
    if (loss_ == nullptr) return;
    token.loss = loss_of(token);
    if (!is_reduced()) store(loss_, token.position, token.loss);
  }
  void finish(double sum) const override {
    if (is_reduced()) store(loss_, 0, sum / formula_.denominator.value);
  }

 protected:
  explicit Loss(const Arguments& arguments)
      : loss_(arguments.output(Role::kLoss)),
        upstream_(arguments.input(Role::kUpstream)),
        reduction_(arguments.reduction()) {}

  virtual double loss_of(const Token& token) const = 0;

  double upstream_of(const Token& token) const {
    return upstream_ != nullptr ? load(*upstream_, is_reduced() ? 0 : token.position) : 1;
  }

  Formula formula_;

 private:
  bool is_reduced() const { return reduction_ != OAR_REDUCTION_NONE; }

  const Tensor* loss_;
  const Tensor* upstream_;
  int64_t reduction_;
};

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
    // Up to 1 / t of a token's classes survive, and a sparse term costs several dense ones.
    constexpr double kFewestClassesPerSurvivor = 8;
    if (classes * options_.gradient_sampling >= kFewestClassesPerSurvivor) {
      sampling = {options_.gradient_sampling, options_.seed};
    }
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

  Slope slope(const Token& token) const override {
    return formula_.slope(token.normaliser, total_weight(token), upstream_of(token));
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

class Scores : public Objective {
 public:
  explicit Scores(const Arguments& arguments)
      : labels_(arguments, arguments.options<oar_token_scores_options>().ignore_index),
        logprob_(arguments.output(Role::kLogprob)),
        entropy_(arguments.output(Role::kEntropy)),
        argmax_(arguments.output(Role::kArgmax)),
        upstream_(arguments.input(Role::kUpstream)),
        entropy_upstream_(arguments.input(Role::kEntropyUpstream)) {
    const auto options = arguments.options<oar_token_scores_options>();
    reading = {.scale = options.logit_scale,
               .softcap = options.softcap,
               .entropy = entropy_ != nullptr || entropy_upstream_ != nullptr,
               .argmax = argmax_ != nullptr};
    picks = 1;
    scratch_bytes = options.scratch_bytes;
  }

  bool keeps(int64_t position) const override { return labels_.keeps(position); }
  void skip(int64_t position) const override { write(position, 0, 0, -1); }
  void pick(Token& token) const override { token.picks[0] = {labels_.at(token.position), 1}; }

  void score(Token& token) const override {
    const Stats& stats = token.student;
    const Normaliser exact = stats.normaliser();
    const double argmax = reading.argmax && !std::isnan(exact.log_sum) ? stats.argmax : -1;
    write(token.position, exact.log_p(token.picks[0].logit), stats.entropy(),
          static_cast<int64_t>(argmax));
  }

  Slope slope(const Token& token) const override {
    Slope slope =
        scalar::LogProbability::slope(upstream_ != nullptr ? load(*upstream_, token.position) : 0);
    if (entropy_upstream_ != nullptr) {
      slope.add_entropy(token.student.entropy(), load(*entropy_upstream_, token.position));
    }
    return slope;
  }

 private:
  void write(int64_t position, double logprob, double entropy, int64_t argmax) const {
    store(logprob_, position, logprob);
    store(entropy_, position, entropy);
    if (argmax_ != nullptr) std::memcpy(argmax_->element(position), &argmax, sizeof argmax);
  }

  Labels labels_;
  const Tensor* logprob_;
  const Tensor* entropy_;
  const Tensor* argmax_;
  const Tensor* upstream_;
  const Tensor* entropy_upstream_;
};

class KlDiv : public Loss<scalar::Distillation> {
 public:
  explicit KlDiv(const Arguments& arguments)
      : Loss(arguments),
        options_(arguments.options<oar_linear_kl_div_options>()),
        logprobs_(arguments.input(Role::kTeacherLogprobs)),
        indices_(arguments.input(Role::kTeacherIndices)),
        mask_(arguments.input(Role::kMask)) {
    reading = {.scale = 1 / options_.temperature};
    picks = last_size(logprobs_);
    scratch_bytes = options_.scratch_bytes;
    formula_.has_teacher = (logprobs_ != nullptr ? picks : arguments.classes()) > 0;
  }

  bool keeps(int64_t position) const override {
    return mask_ == nullptr || *mask_->element(position) != std::byte{0};
  }

  void prepare(int64_t kept_tokens) override {
    if (options_.reduction != OAR_REDUCTION_MEAN) return;
    formula_.denominator = Denominator::of(static_cast<double>(kept_tokens));
  }

  // The top k become the token's picks, and its teacher's statistics.
  void pick(Token& token) const override {
    if (picks == 0) return;
    const MatrixView logprobs = row_of(*logprobs_, token.position);
    const MatrixView indices = row_of(*indices_, token.position);
    double max = -scalar::kInfinity;
    for (int64_t k = 0; k < picks; ++k) {
      const double logprob = load_element(logprobs.at(0, k), logprobs.dtype);
      token.picks[k] = {load_integer(indices.at(0, k), indices.dtype), logprob};
      max = std::max(max, logprob);
    }
    // Subtracting the maximum before dividing keeps a large offset from costing precision.
    Stats& teacher = token.teacher = {.max = 0};
    for (Pick& entry : token.picks) {
      const double z = (entry.target_weight - max) / options_.temperature;
      entry.target_weight = std::exp(z);
      teacher = teacher + Stats::of_logit(z, 0, entry.target_weight);
    }
    for (Pick& entry : token.picks) entry.target_weight /= teacher.sum();
    token.picks = merged(token.picks);
  }

  Slope slope(const Token& token) const override {
    return formula_.slope(token.teacher_normaliser, upstream_of(token));
  }

 private:
  // In order, with each class once.
  static std::span<Pick> merged(std::span<Pick> entries) {
    std::ranges::sort(entries, {}, &Pick::index);
    size_t count = 0;
    for (const Pick& entry : entries) {
      if (count > 0 && entries[count - 1].index == entry.index) {
        entries[count - 1].target_weight += entry.target_weight;
      } else {
        entries[count++] = entry;
      }
    }
    return entries.first(count);
  }

  double loss_of(const Token& token) const override {
    Stats student = token.student;
    for (const Pick& entry : token.picks) {
      student.add_target(entry.target_weight * token.teacher.sum(), entry.logit);
    }
    return formula_.value(student, token.teacher);
  }

  oar_linear_kl_div_options options_;
  const Tensor* logprobs_;
  const Tensor* indices_;
  const Tensor* mask_;
};

// The objective lives on the stack, so that a graph's run allocates nothing. Making it already
// rounds, so the float mode is set first.
template <class Kind>
void run_with(const KernelCall& call, const Engine& engine) {
  const FloatMode mode(Subnormals::kKeep);
  Kind objective(call.arguments);
  run(call, objective, engine);
}

template <class Kind>
size_t workspace_for(const Arguments& arguments, const Engine& engine) {
  const FloatMode mode(Subnormals::kKeep);
  return plan_scratch(Operands(arguments), Kind(arguments), engine, nullptr).bytes;
}

}  // namespace

const Op kLinearCrossEntropy = {run_with<CrossEntropy>, workspace_for<CrossEntropy>};
const Op kTokenScores = {run_with<Scores>, workspace_for<Scores>};
const Op kLinearKlDiv = {run_with<KlDiv>, workspace_for<KlDiv>};

}  // namespace oar::cpu::head
