// The sweeps that compare a student's logits with a teacher's. formulas/rows/divergence.inc has the
// maths.
#if defined(OAR_CPU_HEAD_DIVERGENCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_DIVERGENCE_INL_H_
#undef OAR_CPU_HEAD_DIVERGENCE_INL_H_
#else
#define OAR_CPU_HEAD_DIVERGENCE_INL_H_
#endif

#include "backends/cpu/head/slab-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// As a PerRow, but each token has a Comparison.
template <class T>
class Comparisons {
 public:
  using Value = Comparison<Vec<T>>;

  // `get` gives the comparison of the token with that number.
  template <class Get>
  HWY_INLINE void set(size_t tokens, Get get) {
    for (PerRow<T>& field : fields_) field.padded_for(static_cast<int>(tokens));
    for (size_t i = 0; i < tokens; ++i) {
      const head::Comparison one = get(i);
      fields_[0][i] = static_cast<T>(one.student.max);
      fields_[1][i] = static_cast<T>(one.student.log_sum);
      fields_[2][i] = static_cast<T>(one.teacher.max);
      fields_[3][i] = static_cast<T>(one.teacher.log_sum);
      fields_[4][i] = static_cast<T>(one.log_sum_gap);
    }
  }
  void set_rows(std::span<const Token> tokens) {
    set(tokens.size(),
        [&](size_t i) { return head::Comparison::of_row(tokens[i].student, tokens[i].teacher); });
  }

  HWY_INLINE Fixed<Value> along(int row) const {
    return {
        {{fields_[0][row], fields_[1][row]}, {fields_[2][row], fields_[3][row]}, fields_[4][row]}};
  }
  HWY_INLINE Fixed<Value> across(int row) const {
    return {{{fields_[0].vector(row), fields_[1].vector(row)},
             {fields_[2].vector(row), fields_[3].vector(row)},
             fields_[4].vector(row)}};
  }

 private:
  std::array<PerRow<T>, 5> fields_;
};

// The sweeps over one panel of both models' logits.
template <class T>
class Comparer {
 public:
  using V = Vec<T>;

  // `ahead` is the next panel of each model.
  Comparer(const Panel& panel, Matrix<T> student, Matrix<T> teacher,
           const Comparisons<T>& comparisons, std::array<Prefetch, 2> ahead)
      : panel_(panel),
        student_(student),
        teacher_(teacher),
        comparisons_(comparisons),
        ahead_(ahead) {}

  // These two add to each token's divergence.
  HWY_NOINLINE void add_forward_kl(std::span<Token> tokens) const {
    RowSums<T> sums(Tile(panel_, panel_.classes, 1));
    fold(
        across(), sums,
        [](V z, V teacher_z, Comparison<V> both, Prefetch, Prefetch)
            OAR_LAMBDA { return kl_term(both.at(z, teacher_z)); },
        student_, teacher_, comparisons_, ahead_[0], ahead_[1]);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i].divergence.value += sums[0][i];
  }

  HWY_NOINLINE void add_mixture(double beta, std::span<Token> tokens) const {
    RowSums<T, 3> sums(Tile(panel_, panel_.classes, 1));
    for_each_mixture(beta, [&](int row, int /*at*/, V log_p, MixtureTerm<V> mixture) OAR_LAMBDA {
      const auto one = DivergenceSums<V>::of_class(log_p, mixture);
      sums.merge(0, row, one.value);
      sums.merge(1, row, one.dominant);
      sums.merge(2, row, one.others);
    });
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i].divergence =
          tokens[i].divergence + scalar::DivergenceSums<double>{sums[0][i], sums[1][i], sums[2][i]};
    }
  }

  // `out` may hold either model's logits.
  HWY_NOINLINE void write_gradient(const Reading& reading, double beta,
                                   std::span<const Token> tokens, Matrix<T> out) const {
    PerRow<T> factor;
    gather(factor, tokens,
           [&](const Token& t) { return reading.scale * t.divergence_slope.factor; });
    if (beta == 0) {
      return map(
          across(), out,
          [](V z, V teacher_z, Comparison<V> both, V gain, Prefetch, Prefetch)
              OAR_LAMBDA { return probability_gap(both.at(z, teacher_z)) * gain; },
          student_, teacher_, comparisons_, factor, ahead_[0], ahead_[1]);
    }
    PerRow<T> mean;
    PerRow<T> at_dominant;
    gather(mean, tokens, [](const Token& t) { return t.divergence_slope.mean; });
    gather(at_dominant, tokens, [](const Token& t) { return t.divergence_slope.at_dominant; });
    for_each_mixture(beta, [&](int row, int at, V log_p, MixtureTerm<V> mixture) OAR_LAMBDA {
      const DivergenceSlope<V> slope = {factor.vector(row), mean.vector(row),
                                        at_dominant.vector(row)};
      slope.at(log_p, mixture.log_ratio).store(out.across(row).address(at));
    });
  }

 private:
  // The same panel. Spelling out its direction spares the library the sweeps for the other one.
  HWY_INLINE Panel across() const {
    Panel panel = panel_;
    panel.along = false;
    return panel;
  }

  // Calls visit(a vector's first token, a class, log p, its MixtureTerm). The unrolling of `map`
  // and `fold` would make the library much larger for formulas this long.
  template <class Visit>
  HWY_INLINE void for_each_mixture(double beta, Visit visit) const {
    const auto with = [&](auto formula) OAR_LAMBDA {
      for (int at = 0; at < panel_.classes; ++at) {
        for (const Prefetch& ahead : ahead_) announce<1, 1>(ahead, at);
        for (int row = 0; row < panel_.rows; row += V::kLanes) {
          const ClassPair<V> pair =
              comparisons_.across(row).value.at(student_.across(row)[at], teacher_.across(row)[at]);
          visit(row, at, pair.log_p, formula(pair));
        }
      }
    };
    beta == 1 ? with(ReverseKl{}) : with(JensenShannon<V>{beta, 1 - beta});
  }

  const Panel panel_;
  const Matrix<T> student_;
  const Matrix<T> teacher_;
  const Comparisons<T>& comparisons_;
  const std::array<Prefetch, 2> ahead_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
