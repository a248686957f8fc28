// Logits with their transforms applied, and the row statistics that turn them into probabilities.
#if defined(OAR_CPU_ROWS_LOGITS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_LOGITS_INL_H_
#undef OAR_CPU_ROWS_LOGITS_INL_H_
#else
#define OAR_CPU_ROWS_LOGITS_INL_H_
#endif

#include <cmath>

#include "backends/cpu/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

struct LogitTransform {
  double scale = 1;
  double softcap = 0;    // 0: none
  int mask = -1;         // its operand, if the op has one
  bool negates = false;  // in place of a scale, which would leave infinities as they are
};

template <class T>
class Logits {
 public:
  using V = Vec<T>;

  Logits(const KernelCall& call, int operand, const LogitTransform& transform = {})
      : raw_(call, operand), mask_(call, transform.mask), transform_(transform) {}

  Operand<T>& raw() { return raw_; }
  bool is_capped() const { return transform_.softcap != 0; }
  bool is_scaled() const { return transform_.scale != 1 || is_capped() || transform_.negates; }

  Matrix<T> read(const Panel& panel) {
    if (!is_scaled() && !mask_) return raw_.read(panel);
    const Matrix<T> z = buffer_.matrix(panel);
    if (!buffer_.claim(panel)) return z;
    Matrix<T> x = raw_.read(panel);
    if (is_scaled()) {
      apply_scale(panel, x, z);
      x = z;
    }
    if (mask_) apply_mask(panel, x, z);
    return z;
  }

  // Turns a gradient for the transformed logits into one for the raw ones.
  void chain(const Panel& panel, Matrix<T> gradient) {
    const V scale = transform_.scale;
    if (is_capped()) {
      map(
          panel, gradient,
          [scale, gain = gain()](V dz, V x)
              OAR_LAMBDA { return dz * (scale * cap_slope(x, gain)); },
          gradient, raw_.read(panel));
    } else if (is_scaled()) {
      map(
          panel, gradient, [scale](V dz) OAR_LAMBDA { return dz * scale; }, gradient);
    }
  }

  // Returns the first class of a panel in which the first row has its maximum.
  int64_t find_maxima(const Tile& tile, PerRow<T>& max) {
    RowMaxima<T> maxima(max, tile.rows());
    int64_t holder = 0;
    for (const Panel panel : tile) {
      const T before = max[0];
      fold(
          panel, maxima, [](V z) OAR_LAMBDA { return z; }, read(panel));
      if (max[0] > before) holder = panel.first_class;
    }
    return holder;
  }

 private:
  HWY_INLINE V gain() const { return transform_.scale / transform_.softcap; }

  void apply_scale(const Panel& panel, Matrix<T> from, Matrix<T> to) {
    if (is_capped()) {
      map(
          panel, to,
          [gain = gain(), cap = V(transform_.softcap)](V x)
              OAR_LAMBDA { return capped_logit(x, gain, cap); },
          from);
    } else if (transform_.negates) {
      map(
          panel, to, [](V x) OAR_LAMBDA { return -x; }, from);
    } else {
      map(
          panel, to,
          [scale = V(transform_.scale)](V x) OAR_LAMBDA { return scaled_logit(x, scale); }, from);
    }
  }

  void apply_mask(const Panel& panel, Matrix<T> from, Matrix<T> to) {
    if (mask_.dtype() == DType::kBool) {
      map(
          panel, to, [](V z, V keep) OAR_LAMBDA { return select(keep == 0, V(-kInfinity), z); },
          from, mask_.read(panel));
    } else {
      map(
          panel, to, [](V z, V bias) OAR_LAMBDA { return z + bias; }, from, mask_.read(panel));
    }
  }

  Operand<T> raw_;
  Operand<T> mask_;
  PanelBuffer<T> buffer_;
  LogitTransform transform_;
};

// log p = (z - max) - log_sum, in that order: max + log_sum would lose the second to a large first.
template <class T>
class RowStats {
 public:
  using V = Vec<T>;

  // Where exponentials are kept, and the output that they are for.
  struct Kept {
    Matrix<T> exponentials;
    Prefetch output;
  };

  PerRow<T> max;
  PerRow<T> log_sum;

  // With an infinite maximum, max + log_sum is still the row's logsumexp. `also(panel, z)` runs
  // once the maxima are known, while each panel is in the cache. A tile of one panel can keep its
  // exp(z - max).
  template <class Also>
  void measure(const Tile& tile, Logits<T>& logits, Also also, const Kept& kept = {}) {
    const int64_t holder = logits.find_maxima(tile, max);
    // Only one 1 has to be kept apart from the sum, so a long row's other panels need not look.
    const bool is_long = tile.is_along() && !tile.has_one_panel() && std::isfinite(max[0]);
    RowSums<T, 2> sums(tile);
    RowSums<T> rest(tile);
    for (const Panel panel : tile) {
      const Matrix<T> z = logits.read(panel);
      const Prefetch ahead = logits.raw().next_tile(panel);
      if (is_long && panel.first_class != holder) {
        fold(
            panel, rest, [](V logit, V m, Prefetch) OAR_LAMBDA { return exp_of_gap(logit - m); }, z,
            max, ahead);
      } else {
        add_exponentials(panel, sums, z, ahead, kept);
      }
      also(panel, z);
    }
    beyond_one_.set(
        tile.rows(),
        [](V maxima, V others, V more) OAR_LAMBDA { return sum_beyond_one(maxima, others + more); },
        sums[0], sums[1], rest[0]);
    log_sum.set(
        tile.rows(), [](V rest) OAR_LAMBDA { return log_one_plus(rest); }, beyond_one_);
  }
  void measure(const Tile& tile, Logits<T>& logits) {
    measure(tile, logits, [](const Panel& /*panel*/, Matrix<T> /*z*/) {});
  }

  // For ops that go on to probabilities.
  void poison_infinite_rows(const Tile& tile) {
    if (tile.classes() == 0) return;
    log_sum.set(
        tile.rows(), [](V m, V sum) OAR_LAMBDA { return nan_if_infinite(m, sum); }, max, log_sum);
  }

  // Makes `factor` turn exp(z - max) into factor * p, for rows that were measured here. Dividing by
  // the sum itself spares the rounding of its logarithm.
  void divide_by_sum(int rows, PerRow<T>& factor) const {
    factor.set(
        rows, [](V f, V m, V rest) OAR_LAMBDA { return nan_if_infinite(m, f / (rest + 1)); },
        factor, max, beyond_one_);
  }

  // output = scale * p. Overwrites `scale`.
  void write_probabilities(const Tile& tile, Logits<T>& logits, PerRow<T>& scale,
                           Operand<T>& output) const {
    divide_by_sum(tile.rows(), scale);
    for (const Panel panel : tile) {
      const Matrix<T> out = output.open(panel);
      map(
          panel, out, [](V z, V m, V f, Prefetch) OAR_LAMBDA { return exp_of_gap(z - m) * f; },
          logits.read(panel), max, scale, output.next_panel(panel));
      output.commit(panel, out);
    }
  }

 private:
  void add_exponentials(const Panel& panel, RowSums<T, 2>& sums, Matrix<T> z, Prefetch ahead,
                        const Kept& kept) const {
    const auto terms = [](V logit, V m, auto... /*ahead*/) OAR_LAMBDA {
      const Mask<T> is_max = logit == m;
      const V e = exp_of_gap(logit - m);
      return ValueAndTerms<T, 2>{{one_if(is_max), zero_if(is_max, e)}, e};
    };
    if (kept.exponentials.data != nullptr) {
      map_and_fold(panel, kept.exponentials, sums, terms, z, max, ahead, kept.output);
    } else {
      fold(panel, sums, terms, z, max, ahead);
    }
  }

  PerRow<T> beyond_one_;  // the sum of exp(z - max), less 1
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
