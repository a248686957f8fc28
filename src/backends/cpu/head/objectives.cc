// docs/ops.md defines the terms.
#include <cstring>

#include "backends/cpu/head/compensated_sum.h"
#include "backends/cpu/head/objective.h"
#include "backends/cpu/head/operands.h"
#include "backends/cpu/reduction.h"

namespace oar::cpu::head {
namespace {

class Labels {
 public:
  Labels(const Arguments& arguments, int64_t ignore_index)
      : target_(*find_input(arguments, "target")), ignore_index_(ignore_index) {}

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
    if (is_reduced()) store(loss_, 0, sum / divisor_);
  }

 protected:
  explicit Loss(const Arguments& arguments)
      : loss_(find_output(arguments, "loss")),
        upstream_(find_input(arguments, "upstream")),
        reduction_(arguments.reduction()) {}

  virtual double loss_of(const Token& token) const = 0;

  bool is_mean() const { return reduction_ == OAR_REDUCTION_MEAN; }
  void divide_by(double divisor) { divisor_ = divisor; }
  double upstream_of(const Token& token) const {
    const double given =
        upstream_ != nullptr ? load(*upstream_, is_reduced() ? 0 : token.position) : 1;
    return given * gradient_factor(divisor_);
  }

 private:
  bool is_reduced() const { return reduction_ != OAR_REDUCTION_NONE; }

  const Tensor* loss_;
  const Tensor* upstream_;
  int64_t reduction_;
  double divisor_ = 1;
};

class CrossEntropy : public Loss {
 public:
  explicit CrossEntropy(const Arguments& arguments)
      : Loss(arguments),
        options_(arguments.options<oar_linear_cross_entropy_options>()),
        labels_(arguments, options_.ignore_index),
        weights_(find_input(arguments, "weight")),
        divisor_tensor_(find_input(arguments, "divisor")),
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
    if (is_mean()) divide_by(find_divisor(kept_tokens));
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
    const double upstream = upstream_of(token);
    const double logsumexp = token.normaliser.max + token.normaliser.log_sum;
    return {.upstream = upstream,
            .picked_weights = token.picks[0].target_weight,
            .dense_weights = dense_weights_,
            .extra = options_.z_loss != 0 ? upstream * 2 * options_.z_loss * logsumexp : 0};
  }

 private:
  double loss_of(const Token& token) const override {
    const Pick& label = token.picks[0];
    const double log_sum = token.student.log_sum();
    const double logsumexp = token.student.max + log_sum;
    const double gaps =
        times(label.target_weight, token.student.max - label.logit) + token.dense.gaps;
    return gaps + (label.target_weight + dense_weights_) * log_sum +
           options_.z_loss * logsumexp * logsumexp;
  }

  double find_divisor(int64_t kept_tokens) const {
    if (divisor_tensor_ != nullptr) return scalar_of(*divisor_tensor_);
    if (options_.divisor != 0) return options_.divisor;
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
  double dense_weights_;
};

class Scores : public Objective {
 public:
  Scores(const Arguments& arguments, const oar_token_scores_options& options)
      : labels_(arguments, options.ignore_index),
        logprob_(find_output(arguments, "logprob")),
        entropy_(find_output(arguments, "entropy")),
        argmax_(find_output(arguments, "argmax")),
        upstream_(find_input(arguments, "upstream")),
        entropy_upstream_(find_input(arguments, "entropy_upstream")) {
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
    const Summary& summary = token.student;
    const Normaliser exact = {summary.max, summary.log_sum()};
    write(token.position, exact.log_p(token.picks[0].logit), summary.entropy(),
          std::isnan(exact.log_sum) ? -1 : summary.argmax);
  }

  // The log-probability is a cross-entropy negated. The entropy H has the slope -p (log p + H).
  Slope slope(const Token& token) const override {
    Slope slope = {.upstream = upstream_ != nullptr ? -load(*upstream_, token.position) : 0,
                   .picked_weights = 1};
    if (entropy_upstream_ != nullptr) {
      slope.extra_log = -load(*entropy_upstream_, token.position);
      slope.extra = slope.extra_log * token.student.entropy();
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

class KlDiv : public Loss {
 public:
  KlDiv(const Arguments& arguments, const oar_linear_kl_div_options& options)
      : Loss(arguments),
        logprobs_(find_input(arguments, "teacher_logprobs")),
        indices_(find_input(arguments, "teacher_indices")),
        mask_(find_input(arguments, "mask")),
        temperature_(options.temperature),
        has_dense_teacher_(logprobs_ == nullptr && arguments.classes() > 0) {
    reading = {.scale = 1 / temperature_};
    picks = last_size(logprobs_);
    scratch_bytes = options.scratch_bytes;
  }

  bool keeps(int64_t position) const override {
    return mask_ == nullptr || *mask_->element(position) != std::byte{0};
  }

  void prepare(int64_t kept_tokens) override {
    if (is_mean()) divide_by(static_cast<double>(kept_tokens));
  }

  // The top k become the token's picks, and its teacher's summary.
  void pick(Token& token) const override {
    if (picks == 0) return;
    const MatrixView logprobs = row_of(*logprobs_, token.position);
    const MatrixView indices = row_of(*indices_, token.position);
    Summary& teacher = token.teacher;
    for (int64_t k = 0; k < picks; ++k) {
      const double logprob = load_element(logprobs.at(0, k), logprobs.dtype);
      token.picks[k] = {load_integer(indices.at(0, k), indices.dtype), logprob};
      teacher.max = std::max(teacher.max, logprob);
    }
    for (Pick& entry : token.picks) {
      const double gap = (teacher.max - entry.target_weight) / temperature_;
      entry.target_weight = std::exp(-gap);
      (gap == 0 ? teacher.maxima : teacher.others) += entry.target_weight;
      teacher.gaps += times(entry.target_weight, gap);
    }
    for (Pick& entry : token.picks) entry.target_weight /= teacher.total();
    token.picks = merged(token.picks);
  }

  Slope slope(const Token& token) const override {
    Slope slope = {.upstream = upstream_of(token), .dense_weights = has_dense_teacher_ ? 1.0 : 0.0};
    for (const Pick& entry : token.picks) slope.picked_weights += entry.target_weight;
    return slope;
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

  // The cross-entropy, less the teacher's entropy.
  double loss_of(const Token& token) const override {
    if (!has_dense_teacher_ && picks == 0) return 0;
    const Summary& teacher = token.teacher;
    double gaps = (token.dense.gaps - teacher.gaps) / teacher.total();
    for (const Pick& entry : token.picks) {
      gaps += times(entry.target_weight, token.student.max - entry.logit);
    }
    return gaps + (token.student.log_sum() - teacher.log_sum());
  }

  const Tensor* logprobs_;
  const Tensor* indices_;
  const Tensor* mask_;
  double temperature_;
  bool has_dense_teacher_;
};

// Keeps its memory for this thread's next call, so that a graph's run allocates nothing.
template <class Base>
class Recycled final : public Base {
 public:
  using Base::Base;
  static void* operator new(size_t bytes) {
    return spare_ != nullptr ? spare_.release() : ::operator new(bytes);
  }
  static void operator delete(void* memory) { spare_.reset(memory); }

 private:
  struct Release {
    void operator()(void* memory) const { ::operator delete(memory); }
  };
  static inline thread_local std::unique_ptr<void, Release> spare_;
};

}  // namespace

std::unique_ptr<Objective> make_cross_entropy(const Arguments& arguments) {
  return std::make_unique<Recycled<CrossEntropy>>(arguments);
}

std::unique_ptr<Objective> make_scores(const Arguments& arguments) {
  return std::make_unique<Recycled<Scores>>(arguments,
                                            arguments.options<oar_token_scores_options>());
}

std::unique_ptr<Objective> make_kl_div(const Arguments& arguments) {
  return std::make_unique<Recycled<KlDiv>>(arguments,
                                           arguments.options<oar_linear_kl_div_options>());
}

}  // namespace oar::cpu::head
