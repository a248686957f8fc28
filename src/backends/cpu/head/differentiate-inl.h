// Turns a slab of logits into its gradient, in place. Slope gives the formula.
#if defined(OAR_CPU_HEAD_DIFFERENTIATE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_DIFFERENTIATE_INL_H_
#undef OAR_CPU_HEAD_DIFFERENTIATE_INL_H_
#else
#define OAR_CPU_HEAD_DIFFERENTIATE_INL_H_
#endif

#include "backends/cpu/head/slab-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T>
class Differentiator {
 public:
  static void differentiate(const Reading& reading, const Slab& slab,
                            std::span<const Token> tokens) {
    Differentiator differentiator(reading, slab, tokens);
    for_each_panel<T>(slab, tokens.size(),
                      [&](const Panel& panel) HWY_ATTR { differentiator.replace(panel); });
  }

 private:
  using V = Vec<T>;

  Differentiator(const Reading& reading, const Slab& slab, std::span<const Token> tokens)
      : student_(reading, slab.products, slab.bias),
        teacher_(reading, slab.teacher_logits, {}),
        class_weights_(slab.class_weights, 1),
        reading_(reading),
        slab_(slab),
        tokens_(tokens) {
    const double scale = reading.scale;
    const double per_weight = scale * (has_teacher() ? 1 : reading.spread);
    gather(softmax_.max, tokens, [](const Token& t) { return t.normaliser.max; });
    gather(softmax_.log_sum, tokens, [](const Token& t) { return t.normaliser.log_sum; });
    gather(teacher_softmax_.max, tokens, [](const Token& t) { return t.teacher_normaliser.max; });
    gather(teacher_softmax_.log_sum, tokens,
           [](const Token& t) { return t.teacher_normaliser.log_sum; });
    gather(of_p_, tokens, [&](const Token& t) { return scale * t.slope.of_p(); });
    gather(of_log_p_, tokens, [&](const Token& t) { return scale * t.slope.of_log_p; });
    gather(of_target_, tokens, [&](const Token& t) { return per_weight * t.slope.upstream; });
  }

  bool has_teacher() const { return slab_.teacher_logits.columns != 0; }

  void replace(const Panel& panel) {
    const int64_t first_class = slab_.first_class + panel.first_class;
    const Matrix<T> z = student_.read(panel);
    // The cap's slope needs the products once more.
    const Matrix<T> out = reading_.softcap != 0 ? student_.buffer() : student_.products(panel);
    const PerClass<T> weights = class_weights_.read(panel);
    std::array<double, kStrip<T>> picked = {};
    for (size_t i = 0; i < tokens_.size(); ++i) {
      for (const head::Pick& pick : tokens_[i].picks_among(first_class, panel.classes)) {
        picked[i] = element(z, pick.index - first_class, i);
      }
    }
    write_dense(panel, z, weights, out);
    for (size_t i = 0; i < tokens_.size(); ++i) {
      const Token& token = tokens_[i];
      for (const head::Pick& pick : token.picks_among(first_class, panel.classes)) {
        const int64_t at = pick.index - first_class;
        T& dz = element(out, at, i);
        dz = static_cast<T>(token.picks.size() == 1
                                ? at_only_pick(token, picked[i], weights.data[at])
                                : dz - reading_.scale * token.slope.upstream * pick.target_weight);
      }
    }
    if (reading_.softcap != 0) student_.chain_cap(panel, out);
  }

  // A token's one pick may have nearly all of p, so it takes the precise formula.
  double at_only_pick(const Token& token, double logit, double class_weight) const {
    const double log_p = token.normaliser.log_p(logit);
    const auto p = scalar::exp_parts(log_p);
    const double a = token.picks[0].target_weight + reading_.spread * class_weight;
    return reading_.scale * scalar::add_log_term(token.slope.at(p, a), token.slope.of_log_p,
                                                 scalar::value_of(p), log_p);
  }

  // The gradient but for the picks' own target weights.
  void write_dense(const Panel& panel, Matrix<T> z, PerClass<T> weights, Matrix<T> out) {
    const Prefetch ahead = student_.next_panel(panel);
    const auto with_targets = [](V logit, Normaliser<V> n, V of_p, V target_weight, V of_target,
                                 Prefetch) OAR_LAMBDA {
      return exp_nonpositive(n.log_p(logit)) * of_p - target_weight * of_target;
    };
    if (has_teacher()) {
      map(panel, out, with_targets, z, softmax_, of_p_, teacher_probabilities(panel), of_target_,
          ahead);
    } else if (reading_.spread != 0) {
      map(panel, out, with_targets, z, softmax_, of_p_, weights, of_target_, ahead);
    } else if (reading_.entropy) {
      map(
          panel, out,
          [](V logit, Normaliser<V> n, V of_p, V of_log_p, Prefetch) OAR_LAMBDA {
            const V p = exp_nonpositive(n.log_p(logit));
            return add_log_term(p * of_p, of_log_p, p, n.log_p(logit));
          },
          z, softmax_, of_p_, of_log_p_, ahead);
    } else {
      map(
          panel, out,
          [](V logit, Normaliser<V> n, V of_p, Prefetch)
              OAR_LAMBDA { return exp_nonpositive(n.log_p(logit)) * of_p; },
          z, softmax_, of_p_, ahead);
    }
  }

  Matrix<T> teacher_probabilities(const Panel& panel) {
    map(
        panel, teacher_.buffer(),
        [](V logit, Normaliser<V> n, Prefetch)
            OAR_LAMBDA { return exp_nonpositive(n.log_p(logit)); },
        teacher_.read(panel), teacher_softmax_, teacher_.next_panel(panel));
    return teacher_.buffer();
  }

  SlabLogits<T> student_;
  SlabLogits<T> teacher_;
  ClassValues<T> class_weights_;
  Normalisers<T> softmax_;
  Normalisers<T> teacher_softmax_;
  // The factors of p, of p log p and of a dense target weight, with the logit scale in them.
  PerRow<T> of_p_;
  PerRow<T> of_log_p_;
  PerRow<T> of_target_;
  const Reading& reading_;
  const Slab& slab_;
  std::span<const Token> tokens_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
