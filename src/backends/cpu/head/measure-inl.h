// Folds a slab of logits into its tokens' statistics.
#if defined(OAR_CPU_HEAD_MEASURE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_MEASURE_INL_H_
#undef OAR_CPU_HEAD_MEASURE_INL_H_
#else
#define OAR_CPU_HEAD_MEASURE_INL_H_
#endif

#include "backends/cpu/head/slab-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T>
class Measurer {
 public:
  static void measure(const Reading& reading, const Slab& slab, std::span<Token> tokens) {
    Measurer measurer(reading, slab, tokens);
    for_each_panel<T>(slab, tokens.size(),
                      [&](const Panel& panel) HWY_ATTR { measurer.take(panel); });
  }

 private:
  using V = Vec<T>;
  using Stats = head::Stats;

  Measurer(const Reading& reading, const Slab& slab, std::span<Token> tokens)
      : student_(reading, slab.products, slab.bias),
        teacher_(reading, slab.teacher_logits, {}),
        class_weights_(slab.class_weights, 1),
        reading_(reading),
        slab_(slab),
        tokens_(tokens) {}

  void take(const Panel& panel) {
    const int64_t first_class = slab_.first_class + panel.first_class;
    const Matrix<T> z = student_.read(panel);
    raise_maxima(panel, z, &Token::student, [&](size_t i, double larger) {
      Stats& stats = tokens_[i].student;
      stats = stats.rebased(larger);
      if (reading_.argmax) stats.argmax = first_class + find(panel, z, i, larger);
    });
    add_exponentials(panel, z, &Token::student, reading_.entropy, student_.next_panel(panel));
    for (size_t i = 0; i < tokens_.size(); ++i) {
      for (head::Pick& pick : tokens_[i].picks_among(first_class, panel.classes)) {
        pick.logit = element(z, pick.index - first_class, i);
      }
    }
    if (slab_.teacher_logits.columns != 0) {
      add_dense_target(panel, z, take_teacher(panel), 1);
    } else if (reading_.spread != 0) {
      add_dense_target(panel, z, class_weights_.read(panel), reading_.spread);
    }
  }

  // Returns exp(z - max).
  Matrix<T> take_teacher(const Panel& panel) {
    const Matrix<T> z = teacher_.read(panel);
    raise_maxima(panel, z, &Token::teacher, [&](size_t i, double larger) {
      Token& token = tokens_[i];
      token.student.scale_target(token.teacher.rescaling(larger));
      token.teacher = token.teacher.rebased(larger);
    });
    add_exponentials(panel, z, &Token::teacher, true, teacher_.next_panel(panel));
    map(
        panel, teacher_.buffer(),
        [](V logit, V m)
            OAR_LAMBDA { return zero_if(logit == -kInfinity, exp_nonpositive(logit - m)); },
        z, maxima_of(&Token::teacher));
    return teacher_.buffer();
  }

  static int find(const Panel& panel, Matrix<T> z, size_t token, double value) {
    int at = 0;
    while (at + 1 < panel.classes && element(z, at, token) != value) ++at;
    return at;
  }

  const PerRow<T>& maxima_of(Stats Token::*side) {
    return gather(max_, tokens_, [side](const Token& token) { return (token.*side).max; });
  }

  // Calls raise(token, its new maximum) where the panel holds one.
  template <class Raise>
  void raise_maxima(const Panel& panel, Matrix<T> z, Stats Token::*side, Raise raise) {
    find_maxima(panel, z);
    for (size_t i = 0; i < tokens_.size(); ++i) {
      if (max_[i] > (tokens_[i].*side).max) raise(i, max_[i]);
    }
  }

  void find_maxima(const Panel& panel, Matrix<T> z) {
    RowMaxima<T> maxima(max_, panel.rows);
    fold(
        panel, maxima, [](V logit) OAR_LAMBDA { return logit; }, z);
  }

  void add_exponentials(const Panel& panel, Matrix<T> z, Stats Token::*side, bool with_gaps,
                        Prefetch ahead) {
    with_gaps ? add_terms<3>(panel, z, side, ahead) : add_terms<2>(panel, z, side, ahead);
  }

  template <size_t kTerms>
  void add_terms(const Panel& panel, Matrix<T> z, Stats Token::*side, Prefetch ahead) {
    RowSums<T, kTerms> sums(Tile(panel, panel.classes, 1));
    fold(
        panel, sums,
        [](V logit, V m, Prefetch) OAR_LAMBDA {
          const auto one = SoftmaxStats<V>::of_logit(logit, m, exp_nonpositive(logit - m));
          Terms<T, kTerms> terms;
          terms.of[0] = one.maxima;
          terms.of[1] = one.others;
          if constexpr (kTerms == 3) terms.of[2] = one.exp_gap;
          return terms;
        },
        z, maxima_of(side), ahead);
    for (size_t i = 0; i < tokens_.size(); ++i) {
      Stats& stats = tokens_[i].*side;
      stats.maxima += sums[0][i];
      stats.others += sums[1][i];
      if constexpr (kTerms == 3) stats.exp_gap += sums[2][i];
    }
  }

  template <class TargetWeights>
  void add_dense_target(const Panel& panel, Matrix<T> z, TargetWeights target_weights,
                        double factor) {
    RowSums<T, 2> sums(Tile(panel, panel.classes, 1));
    fold(
        panel, sums,
        [factor = V(factor)](V unscaled, V logit, V m) OAR_LAMBDA {
          const V a = unscaled * factor;
          return Terms<T, 2>{a, weighted_gap(a, gap_origin(m) - logit)};
        },
        target_weights, z, maxima_of(&Token::student));
    for (size_t i = 0; i < tokens_.size(); ++i) {
      tokens_[i].student.target_weight += sums[0][i];
      tokens_[i].student.target_gap += sums[1][i];
    }
  }

  SlabLogits<T> student_;
  SlabLogits<T> teacher_;
  ClassValues<T> class_weights_;
  PerRow<T> max_;
  const Reading& reading_;
  const Slab& slab_;
  std::span<Token> tokens_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
