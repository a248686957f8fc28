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
  bool negates = false;  // in place of a scale, which would leave infinities as they are
};

template <class T>
class Logits {
 public:
  using V = Vec<T>;

  Logits(const KernelCall& call, int operand, const LogitTransform& transform = {},
         Operand<T>* mask = nullptr)
      : raw_(call, operand), mask_(mask), transform_(transform) {}

  Operand<T>& raw() { return raw_; }
  bool is_capped() const { return transform_.softcap != 0; }
  bool is_scaled() const { return transform_.scale != 1 || is_capped() || transform_.negates; }

  Matrix<T> read(const Panel& panel) {
    if (is_plain()) return raw_.read(panel);
    const Matrix<T> z = buffer_.matrix(panel);
    if (!buffer_.claim(panel)) return z;
    Matrix<T> x = raw_.read(panel);
    if (is_scaled()) {
      apply_scale(panel, x, z);
      x = z;
    }
    if (mask_ != nullptr) apply_mask(panel, x, z);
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
      const auto add = [&](auto logits) HWY_ATTR {
        fold(
            panel, maxima, [](V z) OAR_LAMBDA { return z; }, logits);
      };
      // Widening into the buffer is wasted unless the next sweep finds the panel still there.
      if (tile.has_one_panel() || !is_plain() || !raw_.visit_narrow(panel, add)) add(read(panel));
      if (max[0] > before) holder = panel.first_class;
    }
    return holder;
  }

 private:
  bool is_plain() const { return !is_scaled() && mask_ == nullptr; }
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
    if (mask_->dtype() == DType::kBool) {
      map(
          panel, to, [](V z, V keep) OAR_LAMBDA { return select(keep == 0, V(-kInfinity), z); },
          from, mask_->read(panel));
    } else {
      map(
          panel, to, [](V z, V bias) OAR_LAMBDA { return z + bias; }, from, mask_->read(panel));
    }
  }

  Operand<T> raw_;
  Operand<T>* mask_;
  PanelBuffer<T> buffer_;
  LogitTransform transform_;
};

// The softmax of a tile's rows, or of one part of them. It finds each maximum before it sums
// anything.
template <class T>
class TileSoftmax : public Normalisers<T> {
 public:
  using Normalisers<T>::max;
  using Normalisers<T>::log_sum;
  using V = Vec<T>;

  // Where exponentials are kept, and the output that they are for.
  struct Kept {
    Matrix<T> exponentials;
    Prefetch output;
  };

  // `also(panel, z)` runs once the maxima are known, while each panel is in the cache. A tile of
  // one panel can keep its exp(z - max).
  template <class Also>
  void measure(const Tile& tile, Logits<T>& logits, Also also, const Kept& kept = {}) {
    const int64_t holder = logits.find_maxima(tile, max);
    // The maximum adds exp(0) = 1, which is left out of the sum and restored by log1p. In a long
    // row, only the panel that holds the maximum needs that check.
    const bool is_long = tile.has_one_long_row() && std::isfinite(max[0]);
    RowSums<T, 2> sums(tile);
    RowSums<T> rest(tile);
    for (const Panel panel : tile) {
      const Matrix<T> z = logits.read(panel);
      const Prefetch ahead = logits.raw().next_tile(tile, panel);
      if (is_long && panel.first_class != holder) {
        fold(
            panel, rest, [](V logit, V m, Prefetch) OAR_LAMBDA { return exp_of_gap(logit - m); }, z,
            max, ahead);
      } else {
        add_exponentials(panel, sums, z, ahead, kept);
      }
      also(panel, z);
    }
    for (int row = 0; row < tile.rows(); row += V::kLanes) {
      sums[0].vector(row).store(maxima_.data() + row);
      (sums[1].vector(row) + rest[0].vector(row)).store(others_.data() + row);
      stats_from(row).log_sum().store(log_sum.data() + row);
    }
  }
  void measure(const Tile& tile, Logits<T>& logits) {
    measure(tile, logits, [](const Panel& /*panel*/, Matrix<T> /*z*/) {});
  }

  // In place of measure(), for rows whose softmax is not needed or comes from elsewhere.
  void clear(int rows) {
    for (PerRow<T>* values : {&max, &log_sum, &maxima_, &others_}) values->fill(rows, 0);
  }

  RowStats stats_of(int row) const { return {max[row], maxima_[row], others_[row]}; }

  void adopt(std::span<const RowStats> rows) {
    set_from(rows, &RowStats::max, max);
    set_from(rows, &RowStats::maxima, maxima_);
    set_from(rows, &RowStats::others, others_);
    for (int row = 0; row < std::ssize(rows); row += V::kLanes) {
      stats_from(row).log_sum().store(log_sum.data() + row);
    }
  }

  // Makes log_sum NaN where the maximum is infinite. Only logsumexp has a value for such a row.
  void poison_infinite_rows(const Tile& tile) {
    if (tile.classes() == 0) return;
    log_sum.set(
        tile.rows(), [](V m, V sum) OAR_LAMBDA { return nan_if_infinite(m, sum); }, max, log_sum);
  }

  // Makes `factor` turn exp(z - max) into factor * p, for measured or adopted rows. Dividing by
  // the sum itself spares the rounding of its logarithm.
  void divide_by_sum(int rows, PerRow<T>& factor) const {
    for (int row = 0; row < rows; row += V::kLanes) {
      stats_from(row).over_sum(factor.vector(row)).store(factor.data() + row);
    }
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
  // Of a vector of rows.
  HWY_INLINE SoftmaxStats<V> stats_from(int row) const {
    return {max.vector(row), maxima_.vector(row), others_.vector(row)};
  }

  void add_exponentials(const Panel& panel, RowSums<T, 2>& sums, Matrix<T> z, Prefetch ahead,
                        const Kept& kept) const {
    const auto terms = [](V logit, V m, auto... /*ahead*/) OAR_LAMBDA {
      // These are SoftmaxStats::of_logit's terms. With the comparison ahead of the exponential, GCC
      // schedules this loop, the hottest of all, 5 to 10% better.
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

  PerRow<T> maxima_;
  PerRow<T> others_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
