// Turns a slab of logits into its gradient, in place. Slope gives the formula.
#if defined(OAR_CPU_HEAD_DIFFERENTIATE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_DIFFERENTIATE_INL_H_
#undef OAR_CPU_HEAD_DIFFERENTIATE_INL_H_
#else
#define OAR_CPU_HEAD_DIFFERENTIATE_INL_H_
#endif

#include "backends/cpu/head/divergence-inl.h"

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
      : student_(SlabLogits<T>::of_student(reading, slab)),
        teacher_(SlabLogits<T>::of_teacher(reading, slab)),
        class_weights_(slab.class_weights, 1),
        reading_(reading),
        slab_(slab),
        tokens_(tokens) {
    const double scale = reading.scale;
    const double per_weight = scale * reading.spread;
    gather(softmax_.max, tokens, [](const Token& t) { return t.normaliser.max; });
    gather(softmax_.log_sum, tokens, [](const Token& t) { return t.normaliser.log_sum; });
    gather(of_p_, tokens, [&](const Token& t) { return scale * t.slope.of_p(); });
    gather(of_log_p_, tokens, [&](const Token& t) { return scale * t.slope.of_log_p; });
    gather(of_target_, tokens, [&](const Token& t) { return per_weight * t.slope.upstream; });
    if (reading.teacher) comparisons_.set_rows(tokens);
  }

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
        if (reading_.whole_picks) {
          dz = static_cast<T>(reading_.scale * pick.gradient);
        } else if (token.picks.size() == 1) {
          dz = static_cast<T>(at_only_pick(token, picked[i], weights.data[at]));
        } else {
          dz = static_cast<T>(dz - reading_.scale * token.slope.upstream * pick.target_weight);
        }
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
    if (reading_.teacher) {
      write_divergence(panel, z, out);
    } else if (reading_.mean_weight != 0 || reading_.squares) {
      add_softmax_terms(panel, z, further_terms(panel, z), out);
    } else if (reading_.spread != 0) {
      map(
          panel, out,
          [](V logit, Normaliser<V> n, V of_p, V target_weight, V of_target, Prefetch) OAR_LAMBDA {
            return exp_nonpositive(n.log_p(logit)) * of_p - target_weight * of_target;
          },
          z, softmax_, of_p_, weights, of_target_, ahead);
    } else if (reading_.entropy_slope) {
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

  void write_divergence(const Panel& panel, Matrix<T> z, Matrix<T> out) {
    const Matrix<T> terms = reading_.entropy_slope ? teacher_.buffer() : out;
    Comparer<T>(panel, z, teacher_.read(panel), comparisons_,
                {student_.next_panel(panel), teacher_.next_panel(panel)})
        .write_gradient(reading_, reading_.beta(), tokens_, terms);
    if (reading_.entropy_slope) add_softmax_terms(panel, z, terms, out);
  }

  // An op with these terms has no teacher, so the teacher's buffer is free.
  Matrix<T> further_terms(const Panel& panel, Matrix<T> z) {
    const double scale = reading_.scale;
    std::array<PerRow<T>, 3> slope;
    gather(slope[0], tokens_, [&](const Token& t) { return scale * t.further_slope.of_mean; });
    gather(slope[1], tokens_, [&](const Token& t) { return scale * t.further_slope.of_squares; });
    gather(slope[2], tokens_, [](const Token& t) { return t.further_slope.log_sum_squares; });
    map(
        panel, teacher_.buffer(),
        [](V logit, Normaliser<V> n, V of_mean, V of_squares, V log_sum_squares) OAR_LAMBDA {
          return FurtherSlope<V>{of_mean, of_squares, log_sum_squares}.at(n.log_p(logit));
        },
        z, softmax_, slope[0], slope[1], slope[2]);
    return teacher_.buffer();
  }

  // Writes `terms` plus the multiples of p and of p log p.
  void add_softmax_terms(const Panel& panel, Matrix<T> z, Matrix<T> terms, Matrix<T> out) {
    map(
        panel, out,
        [](V logit, V term, Normaliser<V> n, V of_p, V of_log_p) OAR_LAMBDA {
          const V p = exp_nonpositive(n.log_p(logit));
          return term + add_log_term(p * of_p, of_log_p, p, n.log_p(logit));
        },
        z, terms, softmax_, of_p_, of_log_p_);
  }

  SlabLogits<T> student_;
  SlabLogits<T> teacher_;
  ClassValues<T> class_weights_;
  Normalisers<T> softmax_;
  Comparisons<T> comparisons_;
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
