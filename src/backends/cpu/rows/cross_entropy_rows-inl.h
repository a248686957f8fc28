// Softmax cross-entropy and its gradient for one tile. docs/ops.md defines the terms.
#if defined(OAR_CPU_ROWS_CROSS_ENTROPY_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_CROSS_ENTROPY_ROWS_INL_H_
#undef OAR_CPU_ROWS_CROSS_ENTROPY_ROWS_INL_H_
#else
#define OAR_CPU_ROWS_CROSS_ENTROPY_ROWS_INL_H_
#endif

#include <utility>

#include "backends/cpu/rows/logits-inl.h"
#include "backends/cpu/rows/target_weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// With kFromSoftmax, the "logits" operand holds probabilities, and only the gradient is made.
template <class T, bool kFromSoftmax = false>
class CrossEntropyRows {
 public:
  using V = Vec<T>;

  CrossEntropyRows(const KernelCall& call, int logits, TargetOperands target)
      : options_(call.arguments.options<oar_cross_entropy_options>()),
        logits_(call, logits, {.scale = options_.logit_scale, .softcap = options_.softcap}),
        labels_(call, target),
        dense_(call, target) {}

  RowStats<T> stats;

  void start(const Tile& tile) {
    rows_ = tile.rows();
    if (has_labels()) labels_.read(tile.first_row(), rows_);
    label_logit_.fill(rows_, 0);
    total_weight_known_ = false;
    exponentials_ = {};
  }

  bool all_ignored() const { return has_labels() && labels_.kept_rows() == 0; }

  void zero_ignored(PerRow<T>& values) const {
    if (!any_ignored()) return;
    values.set(
        rows_, [](V value, V kept) OAR_LAMBDA { return zero_if(kept == 0, value); }, values,
        labels_.kept);
  }

  void measure(const Tile& tile) {
    stats.measure(tile, logits_);
    stats.poison_infinite_rows(tile);
  }

  // Measures the rows too. If the gradient follows, it can often reuse their exponentials.
  void find_loss(const Tile& tile, PerRow<T>& loss, const Operand<T>& gradient) {
    Prefetch output;
    if (gradient && has_labels() && tile.has_one_panel()) {
      exponentials_ = buffer_.matrix(tile.panel(0));
      output = gradient.next_panel(tile.panel(0));
    }
    // The loss is the sum of a (max - z), in which nothing cancels, plus the sum of a times
    // log_sum.
    RowSums<T> dense_gaps(tile);
    stats.measure(tile, logits_,
                  [&](const Panel& panel, Matrix<T> z) HWY_ATTR {
                    pick_label_logits(panel, z);
                    if (dense_.exist()) add_dense_gaps(panel, z, dense_gaps);
                  },
                  {exponentials_, output});
    stats.poison_infinite_rows(tile);
    find_total_weight(tile);

    loss.set(
        rows_, [](V total, V sum) OAR_LAMBDA { return total * sum; }, total_weight_, stats.log_sum);
    if (has_labels()) {
      loss.set(
          rows_,
          [keep = V(1 - dense_.smoothing())](V rest, V w, V logit, V m)
              OAR_LAMBDA { return rest + weighted_gap(w * keep, logit, m); },
          loss, labels_.weights(), label_logit_, stats.max);
    }
    if (dense_.exist()) {
      loss.set(
          rows_, [](V rest, V gaps) OAR_LAMBDA { return rest + gaps; }, loss, dense_gaps[0]);
    }
    if (options_.z_loss != 0) {
      loss.set(
          rows_,
          [z_loss = V(options_.z_loss)](V rest, V m, V sum)
              OAR_LAMBDA { return mul_add(z_loss * (m + sum), m + sum, rest); },
          loss, stats.max, stats.log_sum);
    }
    zero_ignored(loss);
  }

  void write_softmax(const Tile& tile, Operand<T>& softmax) {
    PerRow<T> one;
    one.fill(rows_, 1);
    stats.write_probabilities(tile, logits_, one, softmax);
  }

  // `upstream` is the gradient of each row's loss.
  void write_target_gradient(const Tile& tile, const PerRow<T>& upstream, Operand<T>& gradient) {
    for (const Panel panel : tile) {
      const Matrix<T> out = gradient.open(panel);
      map(
          panel, out,
          [keep = V(1 - dense_.smoothing())](V z, V m, V sum, V g, V w)
              OAR_LAMBDA { return weighted(g * keep * w, (m - z) + sum); },
          logits_.read(panel), stats.max, stats.log_sum, upstream, dense_.scaled_weights(panel, 1));
      gradient.commit(panel, out);
    }
  }

  // `softmax_upstream` may be null.
  void write_gradient(const Tile& tile, const PerRow<T>& upstream, Operand<T>* softmax_upstream,
                      Operand<T>& gradient) {
    find_total_weight(tile);
    find_z_loss_slope();
    RowSums<T> mean_upstream(tile);
    if (softmax_upstream != nullptr) {
      for (const Panel panel : tile) {
        fold(
            panel, mean_upstream,
            [](V z, V m, V sum, V u) OAR_LAMBDA { return weighted(probability(z, m, sum), u); },
            values(panel), stats.max, stats.log_sum, softmax_upstream->read(panel));
      }
    }
    // The sweeps after the first read the logits again, which an in-place gradient would have
    // replaced.
    const bool apart = softmax_upstream != nullptr || logits_.is_capped();
    for (const Panel panel : tile) {
      const Matrix<T> out = apart ? gradient.open_apart(panel) : gradient.open(panel);
      if (all_ignored()) {
        map(panel, out, []() OAR_LAMBDA { return V(0); });
      } else {
        write_loss_gradient(panel, upstream, out, gradient.next_panel(panel));
      }
      if (softmax_upstream != nullptr) {
        zero_ignored(panel, out);
        map(
            panel, out,
            [](V dz, V z, V m, V sum, V u, V mean)
                OAR_LAMBDA { return dz + weighted(probability(z, m, sum), u - mean); },
            out, values(panel), stats.max, stats.log_sum, softmax_upstream->read(panel),
            mean_upstream[0]);
        logits_.chain(panel, out);
      } else if (!all_ignored()) {
        logits_.chain(panel, out);
        zero_ignored(panel, out);
      }
      gradient.commit(panel, out);
    }
  }

 private:
  // A target weight of 0 gives 0 even for a masked class. A NaN still reaches the loss, through
  // log_sum.
  static HWY_INLINE V weighted_gap(V target_weight, V logit, V max) {
    return zero_if(target_weight == 0, target_weight * (max - logit));
  }

  static HWY_INLINE V probability(V value, V max, V log_sum) {
    return kFromSoftmax ? value : exp_of_gap((value - max) - log_sum);
  }

  // Slower, but precise near 1.
  static HWY_INLINE ExpParts<V> probability_parts(V value, V max, V log_sum) {
    return kFromSoftmax ? ExpParts<V>{value, V(0)} : exp_parts((value - max) - log_sum);
  }

  bool has_labels() const { return !dense_.is_soft(); }
  bool any_ignored() const { return has_labels() && labels_.kept_rows() < rows_; }
  Matrix<T> values(const Panel& panel) {
    return kFromSoftmax ? logits_.raw().read(panel) : logits_.read(panel);
  }

  void zero_ignored(const Panel& panel, Matrix<T> out) {
    if (!any_ignored()) return;
    map(
        panel, out, [](V dz, V kept) OAR_LAMBDA { return zero_if(kept == 0, dz); }, out,
        labels_.kept);
  }

  void pick_label_logits(const Panel& panel, Matrix<T> z) {
    if (!has_labels()) return;
    labels_.for_each_in(panel, z, [&](int row, T logit) { label_logit_[row] = logit; });
  }

  void add_dense_gaps(const Panel& panel, Matrix<T> z, RowSums<T>& sums) {
    if (const auto even = static_cast<T>(dense_.smoothing_per_class());
        even != 0 && !dense_.need_summing()) {
      return fold(
          panel, sums, [a = V(even)](V logit, V m) OAR_LAMBDA { return a * (m - logit); }, z,
          stats.max);
    }
    dense_.visit(panel, [&](auto target_weights) HWY_ATTR {
      fold(
          panel, sums, [](V a, V logit, V m) OAR_LAMBDA { return weighted_gap(a, logit, m); },
          target_weights, z, stats.max);
    });
  }

  void find_total_weight(const Tile& tile) {
    if (std::exchange(total_weight_known_, true)) return;
    if (dense_.need_summing()) {
      RowSums<T> sums(tile);
      for (const Panel panel : tile) {
        dense_.visit(panel, [&](auto target_weights) HWY_ATTR {
          fold(
              panel, sums, [](V a) OAR_LAMBDA { return a; }, target_weights);
        });
      }
      total_weight_.set(
          rows_, [](V sum) OAR_LAMBDA { return sum; }, sums[0]);
    } else {
      total_weight_.fill(rows_, dense_.smoothing());
    }
    if (has_labels()) {
      total_weight_.set(
          rows_,
          [keep = V(1 - dense_.smoothing())](V dense, V w)
              OAR_LAMBDA { return mul_add(w, keep, dense); },
          total_weight_, labels_.weights());
    }
  }

  void find_z_loss_slope() {
    if (options_.z_loss == 0) return z_loss_slope_.fill(rows_, 0);
    z_loss_slope_.set(
        rows_,
        [twice = V(2 * options_.z_loss)](V m, V sum) OAR_LAMBDA { return twice * (m + sum); },
        stats.max, stats.log_sum);
  }

  // out = factor p - upstream a, where a is the smoothing's target weight. Overwrites `factor`.
  void scale_exponentials(const Panel& panel, PerRow<T>& factor, const PerRow<T>& upstream,
                          Matrix<T> out) {
    stats.divide_by_sum(rows_, factor);
    if (dense_.exist()) {
      map(
          panel, out, [](V e, V f, V a, V g) OAR_LAMBDA { return negated_mul_add(g, a, e * f); },
          exponentials_, factor, dense_.smoothing_weights(panel), upstream);
    } else {
      map(
          panel, out, [](V e, V f) OAR_LAMBDA { return e * f; }, exponentials_, factor);
    }
  }

  // As scale_exponentials, where they were not kept.
  void write_other_classes(const Panel& panel, Matrix<T> z, PerRow<T>& factor,
                           const PerRow<T>& upstream, Matrix<T> out, Prefetch next_z,
                           Prefetch next_out) {
    // Dividing the factor by the sum spares each class a subtraction.
    if constexpr (!kFromSoftmax) {
      factor.set(
          rows_, [](V f, V sum) OAR_LAMBDA { return f * exp_nonpositive(-sum); }, factor,
          stats.log_sum);
    }
    const auto unscaled = [](V value, V m)
                              OAR_LAMBDA { return kFromSoftmax ? value : exp_of_gap(value - m); };
    if (dense_.need_summing()) {
      return map(
          panel, out,
          [unscaled](V value, V a, V m, V f, V g, Prefetch, Prefetch)
              OAR_LAMBDA { return negated_mul_add(g, a, unscaled(value, m) * f); },
          z, dense_.smoothing_weights(panel), stats.max, factor, upstream, next_z, next_out);
    }
    PerRow<T> offset;
    offset.set(
        rows_,
        [a = V(dense_.smoothing_per_class())](V g) OAR_LAMBDA { return -zero_if(a == 0, g * a); },
        upstream);
    map(
        panel, out,
        [unscaled](V value, V m, V f, V less, Prefetch, Prefetch)
            OAR_LAMBDA { return mul_add(unscaled(value, m), f, less); },
        z, stats.max, factor, offset, next_z, next_out);
  }

  // upstream (p (total target weight + z-loss slope) - a), for the transformed logits.
  void write_loss_gradient(const Panel& panel, const PerRow<T>& upstream, Matrix<T> out,
                           Prefetch next_out) {
    const auto slope = [](V z, V a, V m, V sum, V total, V extra, V g,
                          auto... /*ahead*/) OAR_LAMBDA {
      return g * probability_minus_target(probability_parts(z, m, sum), a, total, extra);
    };
    const Matrix<T> z = values(panel);
    const Prefetch ahead = logits_.raw().next_panel(panel);
    if (exponentials_.data == nullptr) pick_label_logits(panel, z);
    if (dense_.is_soft()) {
      return map(panel, out, slope, z, dense_.soft_weights(panel), stats.max, stats.log_sum,
                 total_weight_, z_loss_slope_, upstream, ahead, next_out);
    }
    // With labels, only a row's own class can cancel. The others take a quicker formula.
    PerRow<T> per_row;
    per_row.set(
        rows_, [](V g, V total, V extra) OAR_LAMBDA { return g * (total + extra); }, upstream,
        total_weight_, z_loss_slope_);
    if (exponentials_.data != nullptr) {
      scale_exponentials(panel, per_row, upstream, out);
    } else {
      write_other_classes(panel, z, per_row, upstream, out, ahead, next_out);
    }
    const V part = 1 - dense_.smoothing() + dense_.smoothing_per_class();
    per_row.set(
        rows_, [part](V w) OAR_LAMBDA { return w * part; }, labels_.weights());
    per_row.set(rows_, slope, label_logit_, per_row, stats.max, stats.log_sum, total_weight_,
                z_loss_slope_, upstream);
    labels_.for_each_in(panel, out, [&](int row, T& dz) { dz = per_row[row]; });
  }

  oar_cross_entropy_options options_;
  Logits<T> logits_;
  Labels<T> labels_;
  DenseTargetWeights<T> dense_;
  PanelBuffer<T> buffer_;
  Matrix<T> exponentials_ = {};
  PerRow<T> label_logit_;
  PerRow<T> total_weight_;
  PerRow<T> z_loss_slope_;
  int rows_ = 0;
  bool total_weight_known_ = false;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
