// The objective of linear_kl_div. See objective.h.
//
// With beta = 0, a teacher's top k are picks. Any other call has a teacher's logit for every class,
// which is -inf outside a top k.
#include "backends/cpu/head/objective_parts.h"

namespace oar::cpu::head {
namespace {

class KlDiv : public Loss<scalar::Distillation> {
 public:
  explicit KlDiv(const Arguments& arguments)
      : Loss(arguments),
        options_(arguments.options<oar_linear_kl_div_options>()),
        logprobs_(arguments.input(Role::kTeacherLogprobs)),
        indices_(arguments.input(Role::kTeacherIndices)),
        mask_(arguments.input(Role::kMask)),
        entropy_(arguments.output(Role::kEntropy)),
        entropy_upstream_(arguments.input(Role::kEntropyUpstream)),
        has_classes_(arguments.classes() > 0) {
    // Dividing a capped logit by the temperature is the same as dividing its scale and its cap.
    const double temperature = options_.temperature;
    reading = {.scale = options_.logit_scale / temperature,
               .softcap = options_.softcap / temperature,
               .entropy = entropy_ != nullptr || entropy_upstream_ != nullptr,
               .entropy_slope = entropy_upstream_ != nullptr};
    formula_.has_teacher = logprobs_ != nullptr ? last_size(logprobs_) > 0 : has_classes_;
    if (logprobs_ == nullptr) {
      reading.teacher = {options_.teacher_logit_scale / temperature,
                         options_.teacher_softcap / temperature, options_.beta};
    } else if (options_.beta != 0 && formula_.has_teacher) {
      reading.teacher = {.beta = options_.beta};
    } else {
      picks = last_size(logprobs_);
    }
    scratch_bytes = options_.scratch_bytes;
    allows_bfloat16 = options_.allow_bfloat16 != 0;
  }

  bool keeps(int64_t position) const override {
    return mask_ == nullptr || *mask_->element(position) != std::byte{0};
  }

  void prepare(int64_t kept_tokens) override {
    if (options_.reduction != OAR_REDUCTION_MEAN) return;
    formula_.denominator = Denominator::of(static_cast<double>(kept_tokens));
  }

  void skip(int64_t position) const override {
    Loss::skip(position);
    store(entropy_, position, 0);
  }

  // The top k become the token's picks, and its teacher's statistics.
  void pick(Token& token) const override {
    if (picks == 0) return;
    Stats& teacher = token.teacher = {.max = 0};
    size_t count = 0;
    for_each_entry(token, [&](int64_t index, double z) {
      const Pick& entry = token.picks[count++] = {
          .index = index, .target_weight = std::exp(z), .in_support = z > -scalar::kInfinity};
      teacher = teacher + Stats::of_logit(z, 0, entry.target_weight);
    });
    for (Pick& entry : token.picks) entry.target_weight /= teacher.sum();
    token.picks = merged(token.picks);
  }

  void write_teacher(const Token& token, int64_t first_class,
                     const MatrixView& column) const override {
    for_each_entry(token, [&](int64_t index, double z) {
      if (index < first_class || index >= first_class + column.rows) return;
      std::byte* logit = column.at(index - first_class, 0);
      store_element(logit, column.dtype, scalar::log_add_exp(load_element(logit, column.dtype), z));
    });
  }

  void score(Token& token) const override {
    Loss::score(token);
    store(entropy_, token.position, has_classes_ ? token.student.entropy() : 0);
  }

  void set_slope(Token& token) const override {
    const double upstream = upstream_of(token);
    if (reading.teacher) {
      token.divergence_slope =
          scalar::DivergenceSlope<double>::of(upstream * formula_.denominator.factor, options_.beta,
                                              token.divergence, token.student.normaliser().log_sum);
    } else {
      token.slope = formula_.slope(token.teacher.normaliser(), upstream);
    }
    if (entropy_upstream_ == nullptr) return;
    token.slope.add_entropy(token.student.entropy(), load(*entropy_upstream_, token.position));
  }

 private:
  // Calls visit(a class, its logit at the temperature) for each of the top k. Subtracting their
  // maximum before dividing keeps a large offset from costing precision.
  template <class Visit>
  void for_each_entry(const Token& token, const Visit& visit) const {
    const MatrixView logprobs = row_of(*logprobs_, token.position);
    const MatrixView indices = row_of(*indices_, token.position);
    const auto logprob = [&](int64_t k) { return load_element(logprobs.at(0, k), logprobs.dtype); };
    double max = -scalar::kInfinity;
    for (int64_t k = 0; k < logprobs.columns; ++k) max = std::max(max, logprob(k));
    for (int64_t k = 0; k < logprobs.columns; ++k) {
      visit(load_integer(indices.at(0, k), indices.dtype),
            (logprob(k) - max) / options_.temperature);
    }
  }

  double loss_of(const Token& token) const override {
    if (reading.teacher && formula_.has_teacher) {
      return Comparison::of_row(token.student, token.teacher).unless_nan(token.divergence.value);
    }
    Stats student = token.student;
    for (const Pick& entry : token.picks) {
      student.add_target(entry.target_weight * token.teacher.sum(), entry.logit);
      // The entry's q may have underflowed to 0.
      if (entry.in_support && entry.logit == -scalar::kInfinity)
        student.target_gap = scalar::kInfinity;
    }
    return formula_.value(student, token.teacher);
  }

  oar_linear_kl_div_options options_;
  const Tensor* logprobs_;
  const Tensor* indices_;
  const Tensor* mask_;
  const Tensor* entropy_;
  const Tensor* entropy_upstream_;
  bool has_classes_;
};

}  // namespace

const Op kLinearKlDiv = op_with<KlDiv>();

}  // namespace oar::cpu::head
