// Folds a slab of logits into its tokens' statistics.
#if defined(OAR_CPU_HEAD_MEASURE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_MEASURE_INL_H_
#undef OAR_CPU_HEAD_MEASURE_INL_H_
#else
#define OAR_CPU_HEAD_MEASURE_INL_H_
#endif

#include "backends/cpu/head/divergence-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T>
class Measurer {
 public:
  static void measure(const Reading& reading, const Slab& slab, std::span<Token> tokens) {
    Measurer measurer(reading, slab, tokens);
    const int64_t taken = measurer.take_panels_in_lanes();
    for_each_panel<T>(slab, tokens.size(), [&](const Panel& panel) HWY_ATTR {
      if (panel.first_class >= taken) measurer.take(panel);
    });
  }

  static void compare(const Reading& reading, const Slab& slab, std::span<Token> tokens) {
    auto student = SlabLogits<T>::of_student(reading, slab);
    auto teacher = SlabLogits<T>::of_teacher(reading, slab);
    Comparisons<T> rows;
    rows.set_rows(tokens);
    for_each_panel<T>(slab, tokens.size(), [&](const Panel& panel) HWY_ATTR {
      Comparer<T>(panel, student.read(panel), teacher.read(panel), rows,
                  {student.next_panel(panel), teacher.next_panel(panel)})
          .add_mixture(reading.beta(), tokens);
    });
  }

 private:
  using V = Vec<T>;
  using Stats = head::Stats;

  Measurer(const Reading& reading, const Slab& slab, std::span<Token> tokens)
      : student_(SlabLogits<T>::of_student(reading, slab)),
        teacher_(SlabLogits<T>::of_teacher(reading, slab)),
        class_weights_(slab.class_weights, 1),
        reading_(reading),
        slab_(slab),
        tokens_(tokens) {}

  void take(const Panel& panel) {
    if (reading_.teacher) return take_both(panel);
    const Matrix<T> z = take_student(panel);
    for (size_t i = 0; i < tokens_.size(); ++i) read_picks(panel, z, i, tokens_[i]);
    if (reading_.spread != 0) add_smoothing(panel, z);
    if (reading_.mean_weight != 0) add_mean(panel, z);
    if (reading_.squares) add_squares(panel, z);
  }

  // A lone token would use one lane of each vector. So the slab's first panels, up to a strip of
  // them, each take a lane instead. A lane starts from the maximum that the token has after that
  // panel, so no bit changes. Returns the number of classes that it took.
  int64_t take_panels_in_lanes() {
    const bool is_plain =
        !reading_.teacher && reading_.spread == 0 && reading_.mean_weight == 0 && !reading_.squares;
    const int64_t panels = std::min<int64_t>(slab_.products.rows / kPanelClasses, kStrip<T>);
    if (tokens_.size() != 1 || !is_plain || panels < 2) return 0;
    const auto panel_at = [](int64_t index)
                              OAR_LAMBDA { return panel_of<T>(1, index * kPanelClasses); };
    const Panel lanes = panel_of<T>(panels, 0);
    const Matrix<T> z = teacher_.buffer();  // free, since there is no teacher
    std::fill_n(z.data, kPanelClasses * kStrip<T>, T{0});
    for (int64_t i = 0; i < panels; ++i) {
      const Matrix<T> logits = student_.read(panel_at(i));
      for (int at = 0; at < kPanelClasses; ++at) element(z, at, i) = element(logits, at, 0);
    }
    find_maxima(lanes, z);
    Token& token = tokens_[0];
    T largest = static_cast<T>(token.student.max);
    for (int64_t i = 0; i < panels; ++i) max_.data()[i] = largest = std::max<T>(largest, max_[i]);
    const auto add_panels = [&](const auto& sums) HWY_ATTR {
      for (int64_t i = 0; i < panels; ++i) {
        if (max_[i] > token.student.max) raise_student(panel_at(i), z, i, max_[i], token);
        add_sums(sums, i, token.student);
        read_picks(panel_at(i), z, i, token);
      }
    };
    const Prefetch ahead = student_.next_panel(panel_at(panels - 1));
    reading_.entropy ? add_panels(sum_terms<3>(lanes, z, max_, ahead))
                     : add_panels(sum_terms<2>(lanes, z, max_, ahead));
    return panels * kPanelClasses;
  }

  void read_picks(const Panel& panel, Matrix<T> z, size_t lane, Token& token) const {
    const int64_t first_class = slab_.first_class + panel.first_class;
    for (head::Pick& pick : token.picks_among(first_class, panel.classes)) {
      pick.logit = element(z, pick.index - first_class, lane);
    }
  }

  void raise_student(const Panel& panel, Matrix<T> z, size_t lane, double larger,
                     Token& token) const {
    if (reading_.squares) token.further = token.further.rebased(token.student, larger);
    token.student = token.student.rebased(larger);
    if (!reading_.argmax) return;
    token.student.argmax = slab_.first_class + panel.first_class + find(panel, z, lane, larger);
  }

  // These two return the logits.
  Matrix<T> take_student(const Panel& panel) {
    const Matrix<T> z = student_.read(panel);
    raise_maxima(panel, z, &Token::student,
                 [&](size_t i, double larger) { raise_student(panel, z, i, larger, tokens_[i]); });
    add_exponentials(panel, z, &Token::student, reading_.entropy, student_.next_panel(panel));
    return z;
  }

  Matrix<T> take_teacher(const Panel& panel) {
    const Matrix<T> z = teacher_.read(panel);
    raise_maxima(panel, z, &Token::teacher, [&](size_t i, double larger) {
      tokens_[i].teacher = tokens_[i].teacher.rebased(larger);
    });
    add_exponentials(panel, z, &Token::teacher, false, teacher_.next_panel(panel));
    return z;
  }

  // With beta = 0, a token's divergence is that of the classes so far, normalised among themselves.
  void take_both(const Panel& panel) {
    std::array<std::pair<Stats, Stats>, kStrip<T>> earlier;
    for (size_t i = 0; i < tokens_.size(); ++i)
      earlier[i] = {tokens_[i].student, tokens_[i].teacher};
    const Matrix<T> student = take_student(panel);
    const Matrix<T> teacher = take_teacher(panel);
    if (reading_.compares()) return;
    Comparisons<T> so_far;
    so_far.set(tokens_.size(), [&](size_t i) {
      const auto whole = head::Comparison::of_part(tokens_[i].student, tokens_[i].teacher);
      double& value = tokens_[i].divergence.value;
      value = scalar::kl_of_part(value, earlier[i].first, earlier[i].second, whole);
      return whole;
    });
    Comparer<T>(panel, student, teacher, so_far,
                {student_.next_panel(panel), teacher_.next_panel(panel)})
        .add_forward_kl(tokens_);
  }

  static int find(const Panel& panel, Matrix<T> z, size_t lane, double value) {
    int at = 0;
    while (at + 1 < panel.classes && element(z, at, lane) != value) ++at;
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
    const auto sums = sum_terms<kTerms>(panel, z, maxima_of(side), ahead);
    for (size_t i = 0; i < tokens_.size(); ++i) add_sums(sums, i, tokens_[i].*side);
  }

  template <size_t kTerms>
  static RowSums<T, kTerms> sum_terms(const Panel& panel, Matrix<T> z, const PerRow<T>& maxima,
                                      Prefetch ahead) {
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
        z, maxima, ahead);
    return sums;
  }

  template <size_t kTerms>
  static void add_sums(const RowSums<T, kTerms>& sums, size_t lane, Stats& stats) {
    stats.maxima += sums[0][lane];
    stats.others += sums[1][lane];
    if constexpr (kTerms == 3) stats.exp_gap += sums[2][lane];
  }

  void add_mean(const Panel& panel, Matrix<T> z) {
    RowSums<T> sums(Tile(panel, panel.classes, 1));
    fold(
        panel, sums,
        [weight = V(reading_.mean_weight)](V logit) OAR_LAMBDA { return logit * weight; }, z);
    for (size_t i = 0; i < tokens_.size(); ++i) tokens_[i].further.mean += sums[0][i];
  }

  void add_squares(const Panel& panel, Matrix<T> z) {
    RowSums<T> sums(Tile(panel, panel.classes, 1));
    fold(
        panel, sums, [](V logit, V m) OAR_LAMBDA { return FurtherStats<V>::square_of(logit, m); },
        z, maxima_of(&Token::student));
    for (size_t i = 0; i < tokens_.size(); ++i) tokens_[i].further.squares += sums[0][i];
  }

  void add_smoothing(const Panel& panel, Matrix<T> z) {
    RowSums<T, 2> sums(Tile(panel, panel.classes, 1));
    fold(
        panel, sums,
        [factor = V(reading_.spread)](V unscaled, V logit, V m) OAR_LAMBDA {
          const V a = unscaled * factor;
          return Terms<T, 2>{a, weighted_gap(a, gap_origin(m) - logit)};
        },
        class_weights_.read(panel), z, maxima_of(&Token::student));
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
