// The objectives of token_scores and token_statistics. See objective.h.
#include <cstring>

#include "backends/cpu/head/compensated_sum.h"
#include "backends/cpu/head/objective_parts.h"

namespace oar::cpu::head {
namespace {

template <class Options>
class Scores : public Objective {
 public:
  explicit Scores(const Arguments& arguments)
      : labels_(arguments, arguments.options<Options>().ignore_index),
        logprob_(arguments.output(Role::kLogprob)),
        upstream_(arguments.input(Role::kUpstream)),
        entropy_(arguments.output(Role::kEntropy)),
        argmax_(arguments.output(Role::kArgmax)),
        entropy_upstream_(arguments.input(Role::kEntropyUpstream)) {
    const auto options = arguments.options<Options>();
    reading = {.scale = options.logit_scale,
               .softcap = options.softcap,
               .entropy = entropy_ != nullptr || entropy_upstream_ != nullptr,
               .entropy_slope = entropy_upstream_ != nullptr,
               .argmax = argmax_ != nullptr};
    picks = 1;
    scratch_bytes = options.scratch_bytes;
    allows_bfloat16 = options.allow_bfloat16 != 0;
  }

  bool keeps(int64_t position) const override { return labels_.keeps(position); }
  void skip(int64_t position) const override { write(position, 0, 0, -1); }
  void pick(Token& token) const override { token.picks[0] = {labels_.at(token.position), 1}; }
  void score(Token& token) const override {
    write(token, token.student.normaliser().log_p(token.picks[0].logit));
  }
  void set_slope(Token& token) const override {
    set_slope_for(token, load_or_zero(upstream_, token.position));
  }

 protected:
  void write(const Token& token, double logprob) const {
    const Stats& stats = token.student;
    const bool has_argmax = reading.argmax && !std::isnan(stats.normaliser().log_sum);
    write(token.position, logprob, stats.entropy(),
          has_argmax ? static_cast<int64_t>(stats.argmax) : -1);
  }

  // `upstream` is that of a log-probability that is normalised over all classes.
  void set_slope_for(Token& token, double upstream) const {
    token.slope = scalar::LogProbability::slope(upstream);
    if (entropy_upstream_ == nullptr) return;
    token.slope.add_entropy(token.student.entropy(), load(*entropy_upstream_, token.position));
  }

  Labels labels_;
  const Tensor* logprob_;
  const Tensor* upstream_;

 private:
  void write(int64_t position, double logprob, double entropy, int64_t argmax) const {
    store(logprob_, position, logprob);
    store(entropy_, position, entropy);
    if (argmax_ != nullptr) std::memcpy(argmax_->element(position), &argmax, sizeof argmax);
  }

  const Tensor* entropy_;
  const Tensor* argmax_;
  const Tensor* entropy_upstream_;
};

// The label, the candidates and the support are all picks. A pick's target weight is the sum of the
// upstream gradients of its class's log-probabilities.
class Statistics : public Scores<oar_token_statistics_options> {
 public:
  explicit Statistics(const Arguments& arguments)
      : Scores(arguments),
        support_(arguments.input(Role::kSupport)),
        mean_(arguments.output(Role::kMeanLogit)),
        squares_(arguments.output(Role::kLogSumSqProbs)),
        of_candidates_(arguments.output(Role::kCandidateLogprobs)),
        mean_upstream_(arguments.input(Role::kMeanLogitUpstream)),
        squares_upstream_(arguments.input(Role::kLogSumSqProbsUpstream)),
        candidates_upstream_(arguments.input(Role::kCandidateLogprobsUpstream)),
        candidates_(arguments.input(Role::kCandidates)),
        candidate_count_(std::max(last_size(of_candidates_), last_size(candidates_upstream_))) {
    if (mean_ != nullptr || mean_upstream_ != nullptr) {
      reading.mean_weight = 1 / static_cast<double>(std::max<int64_t>(arguments.classes(), 1));
    }
    reading.squares = squares_ != nullptr || squares_upstream_ != nullptr;
    reading.whole_picks =
        candidate_count_ > 0 || support_ != nullptr || reading.mean_weight != 0 || reading.squares;
    // Broadcast lists can be so long that the sum would overflow. Planning refuses this many.
    constexpr int64_t kTooMany = int64_t{1} << 60;
    picks = 1 + std::min(candidate_count_, kTooMany) + std::min(last_size(support_), kTooMany);
  }

  void skip(int64_t position) const override {
    Scores::skip(position);
    store(mean_, position, 0);
    store(squares_, position, 0);
    for (int64_t k = 0; k < last_size(of_candidates_); ++k) {
      store(of_candidates_, position * candidate_count_ + k, 0);
    }
  }

  void pick(Token& token) const override {
    if (!reading.whole_picks) return Scores::pick(token);
    const int64_t position = token.position;
    size_t count = 0;
    const auto add = [&](int64_t index, double upstream, bool in_support) {
      if (index != kPadding) token.picks[count++] = {index, upstream, 0, 0, in_support};
    };
    add(labels_.at(position), load_or_zero(upstream_, position), true);
    for (int64_t k = 0; k < candidate_count_; ++k) {
      add(class_in(*candidates_, position, k),
          load_or_zero(candidates_upstream_, position * candidate_count_ + k), support_ == nullptr);
    }
    for (int64_t k = 0; k < last_size(support_); ++k)
      add(class_in(*support_, position, k), 0, true);
    token.picks = merged(token.picks.first(count));
  }

  void score(Token& token) const override {
    if (!reading.whole_picks) return Scores::score(token);
    if (logprob_ == nullptr) return;
    const Normaliser normaliser = normaliser_of_logprobs(token);
    const auto logprob = [&](int64_t index) {
      const Pick& pick = token.picks_among(index, 1).front();
      return normaliser.log_p(pick.in_support ? pick.logit : -scalar::kInfinity);
    };
    write(token, logprob(labels_.at(token.position)));
    store(mean_, token.position, token.further.mean);
    store(squares_, token.position, token.further.log_sum_squares(token.student));
    for (int64_t k = 0; k < candidate_count_; ++k) {
      const int64_t index = class_in(*candidates_, token.position, k);
      store(of_candidates_, token.position * candidate_count_ + k,
            index == kPadding ? 0 : logprob(index));
    }
  }

  void set_slope(Token& token) const override {
    if (!reading.whole_picks) return Scores::set_slope(token);
    token.further_slope = {reading.mean_weight * load_or_zero(mean_upstream_, token.position),
                           2 * load_or_zero(squares_upstream_, token.position),
                           reading.squares ? token.further.log_sum_squares(token.student) : 0};
    const double total = weights_except(token, kPadding);
    // The log-probabilities' slope reaches the classes that they are normalised over.
    set_slope_for(token, support_ == nullptr ? total : 0);
    const Slope& slope = token.slope;
    const Normaliser of_all = token.student.normaliser();
    const Normaliser of_logprobs = normaliser_of_logprobs(token);
    for (Pick& pick : token.picks) {
      const double log_p = of_all.log_p(pick.logit);
      const double p = std::exp(log_p);
      pick.gradient = scalar::add_log_term(p * slope.extra, slope.of_log_p, p, log_p) +
                      token.further_slope.at(log_p);
      if (!pick.in_support) continue;
      const double logprob = of_logprobs.log_p(pick.logit);
      pick.gradient -=
          scalar::is_dominant(logprob)
              ? scalar::dominant_minus_target(scalar::exp_parts(logprob), pick.target_weight,
                                              weights_except(token, pick.index))
              : std::exp(logprob) * total - pick.target_weight;
    }
  }

 private:
  static int64_t class_in(const Tensor& list, int64_t position, int64_t k) {
    return load_integer(list.element(position * last_size(&list) + k), list.dtype);
  }

  static double weights_except(const Token& token, int64_t index) {
    CompensatedSum sum;
    for (const Pick& pick : token.picks) sum += pick.index != index ? pick.target_weight : 0;
    return sum.value();
  }

  // It is NaN for a token whose softmax over all classes is.
  Normaliser normaliser_of_logprobs(const Token& token) const {
    const Normaliser of_all = token.student.normaliser();
    if (support_ == nullptr || std::isnan(of_all.log_sum)) return of_all;
    Stats stats;
    for (const Pick& pick : token.picks) {
      if (pick.in_support) stats.max = std::max(stats.max, pick.logit);
    }
    CompensatedSum others;
    for (const Pick& pick : token.picks) {
      if (!pick.in_support) continue;
      const Stats one = Stats::of_logit(pick.logit, stats.max, std::exp(pick.logit - stats.max));
      stats.maxima += one.maxima;
      others += one.others;
    }
    stats.others = others.value();
    return stats.normaliser();
  }

  const Tensor* support_;
  const Tensor* mean_;
  const Tensor* squares_;
  const Tensor* of_candidates_;
  const Tensor* mean_upstream_;
  const Tensor* squares_upstream_;
  const Tensor* candidates_upstream_;
  const Tensor* candidates_;
  int64_t candidate_count_;  // 0 if nothing is asked of them
};

}  // namespace

const Op kTokenScores = op_with<Scores<oar_token_scores_options>>();
const Op kTokenStatistics = op_with<Statistics>();

}  // namespace oar::cpu::head
