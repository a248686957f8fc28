// The sweeps of softmax cross-entropy over one tile, whose rows have all classes or one shard of
// them. formulas/rows has the maths.
#if defined(OAR_CPU_ROWS_CROSS_ENTROPY_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_CROSS_ENTROPY_ROWS_INL_H_
#undef OAR_CPU_ROWS_CROSS_ENTROPY_ROWS_INL_H_
#else
#define OAR_CPU_ROWS_CROSS_ENTROPY_ROWS_INL_H_
#endif

#include "backends/cpu/rows/logits-inl.h"
#include "backends/cpu/rows/target_weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// With kFromSoftmax, the "logits" operand holds probabilities, and only the gradient is made.
template <class T, bool kFromSoftmax = false>
class CrossEntropyRows {
 public:
  using V = Vec<T>;

  template <class Options>
  CrossEntropyRows(const KernelCall& call, const Options& options, int logits,
                   TargetOperands target)
      : logits_(call, logits, {.scale = options.logit_scale, .softcap = options.softcap}),
        labels_(call, target),
        dense_(call, target, options.label_smoothing, buffer_) {}

  // Each row's statistics. A backward op may read them in instead of measuring.
  TileSoftmax<T> softmax;
  PerRow<T> target_weight;
  PerRow<T> target_gap;

  void start(const Tile& tile) {
    rows_ = tile.rows();
    if (has_labels()) labels_.read(tile.first_row(), rows_);
    label_logit_.fill(rows_, 0);
    exponentials_ = {};
  }

  bool all_ignored() const { return has_labels() && labels_.kept_rows() == 0; }

  void zero_ignored(PerRow<T>& values) const {
    if (!any_ignored()) return;
    values.set(
        rows_, [](V value, V kept) OAR_LAMBDA { return zero_if(kept == 0, value); }, values,
        labels_.kept);
  }

  // In place of measuring. What is then measured on its own replaces these zeros.
  void clear_stats() {
    softmax.clear(rows_);
    target_weight.fill(rows_, 0);
    target_gap.fill(rows_, 0);
  }

  RowStats stats_of(int row) const {
    RowStats stats = softmax.stats_of(row);
    stats.target_weight = target_weight[row];
    stats.target_gap = target_gap[row];
    if (has_exp_upstream_) stats.exp_upstream = exp_upstream_[row];
    return stats;
  }

  void adopt(const Tile& tile, std::span<const RowStats> rows) {
    start(tile);
    softmax.adopt(rows);
    softmax.poison_infinite_rows(tile);
    set_from(rows, &RowStats::target_weight, target_weight);
    set_from(rows, &RowStats::target_gap, target_gap);
    set_from(rows, &RowStats::exp_upstream, exp_upstream_);
  }

  void measure_softmax(const Tile& tile) {
    softmax.measure(tile, logits_);
    softmax.poison_infinite_rows(tile);
  }

  // A gradient through the softmax output needs this, once the maxima are known.
  void measure_softmax_upstream(const Tile& tile, Operand<T>& upstream) {
    RowSums<T> sums(tile);
    for (const Panel panel : tile) {
      fold(
          panel, sums,
          [](V value, V m, V u)
              OAR_LAMBDA { return weighted(unnormalised(value, gap_origin(m)), u); },
          values(panel), softmax.max, upstream.read(panel));
    }
    sums.copy_to(exp_upstream_, rows_);
    has_exp_upstream_ = true;
  }

  // Finds all the statistics. also(panel, z) runs while each panel is in the cache. If a `gradient`
  // follows, it can often reuse the exponentials.
  template <class Also>
  void measure(const Tile& tile, const Operand<T>* gradient, Also also) {
    Prefetch output;
    if (gradient != nullptr && has_labels() && tile.has_one_panel()) {
      exponentials_ = buffer_.matrix(tile.panel(0));
      output = gradient->next_panel(tile.panel(0));
    }
    RowSums<T> dense_gaps(tile);
    softmax.measure(tile, logits_,
                    [&](const Panel& panel, Matrix<T> z) HWY_ATTR {
                      pick_label_logits(panel, z);
                      if (dense_.exist()) add_dense_gaps(panel, z, dense_gaps);
                      also(panel, z);
                    },
                    {exponentials_, output});
    softmax.poison_infinite_rows(tile);
    find_target_weight(tile);
    if (!has_labels()) return dense_gaps.copy_to(target_gap, rows_);
    PerRow<T> scratch;
    target_gap.set(
        rows_,
        [keep = V(1 - dense_.smoothing())](V dense, V w, V m, V logit)
            OAR_LAMBDA { return dense + weighted_gap(w * keep, gap_origin(m) - logit); },
        dense_gaps[0], labels_.weights_in(tile, scratch), softmax.max, label_logit_);
  }

  void find_target_weight(const Tile& tile) {
    if (dense_.need_summing()) {
      RowSums<T> sums(tile);
      for (const Panel panel : tile) {
        dense_.visit(panel, [&](auto target_weights) HWY_ATTR {
          fold(
              panel, sums, [](V a) OAR_LAMBDA { return a; }, target_weights);
        });
      }
      sums.copy_to(target_weight, rows_);
    } else {
      target_weight.fill(rows_, dense_.known_sum(tile));
    }
    if (!has_labels()) return;
    PerRow<T> scratch;
    target_weight.set(
        rows_,
        [keep = V(1 - dense_.smoothing())](V dense, V w)
            OAR_LAMBDA { return mul_add(w, keep, dense); },
        target_weight, labels_.weights_in(tile, scratch));
  }

  void write_softmax(const Tile& tile, Operand<T>& output) {
    PerRow<T> one;
    one.fill(rows_, 1);
    softmax.write_probabilities(tile, logits_, one, output);
  }

  // Comes before either gradient. upstream(row) is the gradient of the loss, as one double for all
  // rows or as a vector of rows.
  template <class Upstream>
  void find_slopes(const CrossEntropy objective, Upstream upstream) {
    for (int row = 0; row < rows_; row += V::kLanes) {
      const Slope<V> slope =
          objective.slope(softmax.vector(row), target_weight.vector(row), upstream(row));
      slope.upstream.store(upstream_.data() + row);
      slope.extra.store(extra_.data() + row);
    }
  }

  void add_entropy_slopes(const PerRow<T>& entropy, const PerRow<T>& upstream) {
    has_entropy_ = true;
    for (int row = 0; row < rows_; row += V::kLanes) {
      Slope<V> slope = {.extra = extra_.vector(row)};
      slope.add_entropy(entropy.vector(row), upstream.vector(row));
      slope.extra.store(extra_.data() + row);
      slope.of_log_p.store(of_log_p_.data() + row);
    }
  }

  void write_target_gradient(const Tile& tile, Operand<T>& gradient) {
    for (const Panel panel : tile) {
      const Matrix<T> out = gradient.open(panel);
      map(
          panel, out,
          [keep = V(1 - dense_.smoothing())](V z, Normaliser<V> n, V g, V w)
              OAR_LAMBDA { return weighted(g * keep * w, 0 - n.log_p(z)); },
          logits_.read(panel), softmax, upstream_, dense_.scaled_weights(panel, 1));
      gradient.commit(panel, out);
    }
  }

  // `softmax_upstream` may be null.
  void write_gradient(const Tile& tile, Operand<T>* softmax_upstream, Operand<T>& gradient) {
    // This turns the sum into the mean of the upstream gradient under p.
    if (softmax_upstream != nullptr && !kFromSoftmax) softmax.divide_by_sum(rows_, exp_upstream_);
    // The sweeps after the first read the logits again, which an in-place gradient would have
    // replaced.
    const bool apart = softmax_upstream != nullptr || has_entropy_ || logits_.is_capped();
    for (const Panel panel : tile) {
      const Matrix<T> out = apart ? gradient.open_apart(panel) : gradient.open(panel);
      if (all_ignored()) {
        map(panel, out, []() OAR_LAMBDA { return V(0); });
      } else {
        write_loss_gradient(panel, out, gradient.next_panel(panel));
        if (has_entropy_) add_entropy_gradient(panel, out);
      }
      if (softmax_upstream != nullptr) {
        zero_ignored(panel, out);
        map(
            panel, out,
            [](V dz, V z, Normaliser<V> n, V u, V mean)
                OAR_LAMBDA { return dz + weighted(probability(z, n), u - mean); },
            out, values(panel), softmax, softmax_upstream->read(panel), exp_upstream_);
        logits_.chain(panel, out);
      } else if (!all_ignored()) {
        logits_.chain(panel, out);
        zero_ignored(panel, out);
      }
      gradient.commit(panel, out);
    }
  }

 private:
  static HWY_INLINE V probability(V value, Normaliser<V> n) {
    return kFromSoftmax ? value : exp_of_gap(n.log_p(value));
  }

  // p times the row's sum of exponentials, or p itself where that is what the op was given.
  static HWY_INLINE V unnormalised(V value, V max) {
    return kFromSoftmax ? value : exp_of_gap(value - max);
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
          panel, sums,
          [a = V(even)](V logit, V m) OAR_LAMBDA { return a * (gap_origin(m) - logit); }, z,
          softmax.max);
    }
    dense_.visit(panel, [&](auto target_weights) HWY_ATTR {
      fold(
          panel, sums,
          [](V a, V logit, V m) OAR_LAMBDA { return weighted_gap(a, gap_origin(m) - logit); },
          target_weights, z, softmax.max);
    });
  }

  // out = factor p - upstream a, where a is the smoothing's target weight. Overwrites `factor`.
  void scale_exponentials(const Panel& panel, PerRow<T>& factor, Matrix<T> out) {
    softmax.divide_by_sum(rows_, factor);
    if (dense_.exist()) {
      map(
          panel, out, [](V e, V f, V a, V g) OAR_LAMBDA { return negated_mul_add(g, a, e * f); },
          exponentials_, factor, dense_.smoothing_weights(panel), upstream_);
    } else {
      map(
          panel, out, [](V e, V f) OAR_LAMBDA { return e * f; }, exponentials_, factor);
    }
  }

  // As scale_exponentials, where they were not kept.
  void write_other_classes(const Panel& panel, Matrix<T> z, PerRow<T>& factor, Matrix<T> out,
                           Prefetch next_z, Prefetch next_out) {
    // Dividing the factor by the sum spares each class a subtraction.
    if constexpr (!kFromSoftmax) {
      factor.set(
          rows_, [](V f, V sum) OAR_LAMBDA { return f * exp_nonpositive(-sum); }, factor,
          softmax.log_sum);
    }
    if (dense_.need_summing()) {
      return map(
          panel, out,
          [](V value, V a, V m, V f, V g, Prefetch, Prefetch)
              OAR_LAMBDA { return negated_mul_add(g, a, unnormalised(value, m) * f); },
          z, dense_.smoothing_weights(panel), softmax.max, factor, upstream_, next_z, next_out);
    }
    PerRow<T> offset;
    offset.set(
        rows_,
        [a = V(dense_.smoothing_per_class())](V g) OAR_LAMBDA { return -zero_if(a == 0, g * a); },
        upstream_);
    map(
        panel, out,
        [](V value, V m, V f, V less, Prefetch, Prefetch)
            OAR_LAMBDA { return mul_add(unnormalised(value, m), f, less); },
        z, softmax.max, factor, offset, next_z, next_out);
  }

  // The gradient for the transformed logits.
  void write_loss_gradient(const Panel& panel, Matrix<T> out, Prefetch next_out) {
    const auto precise = [](V z, V a, Normaliser<V> n, V g, V total, V extra, auto...) OAR_LAMBDA {
      const ExpParts<V> p = kFromSoftmax ? ExpParts<V>{z, V(0)} : exp_parts(n.log_p(z));
      return Slope<V>{g, total, extra}.at(p, a);
    };
    const Matrix<T> z = values(panel);
    const Prefetch ahead = logits_.raw().next_panel(panel);
    if (exponentials_.data == nullptr) pick_label_logits(panel, z);
    if (dense_.is_soft()) {
      return map(panel, out, precise, z, dense_.soft_weights(panel), softmax, upstream_,
                 target_weight, extra_, ahead, next_out);
    }
    // With labels, only a row's own class can cancel. The others take a quicker formula.
    PerRow<T> per_row;
    per_row.set(
        rows_, [](auto... slope) OAR_LAMBDA { return Slope<V>{slope...}.of_p(); }, upstream_,
        target_weight, extra_);
    if (exponentials_.data != nullptr) {
      scale_exponentials(panel, per_row, out);
    } else {
      write_other_classes(panel, z, per_row, out, ahead, next_out);
    }
    const V part = 1 - dense_.smoothing() + dense_.smoothing_per_class();
    per_row.set(
        rows_, [part](V w) OAR_LAMBDA { return w * part; }, labels_.weights());
    per_row.set(rows_, precise, label_logit_, per_row, softmax, upstream_, target_weight, extra_);
    labels_.for_each_in(panel, out, [&](int row, T& dz) { dz = per_row[row]; });
  }

  void add_entropy_gradient(const Panel& panel, Matrix<T> out) {
    map(
        panel, out,
        [](V dz, V z, Normaliser<V> n, V of_log_p)
            OAR_LAMBDA { return add_log_term(dz, of_log_p, probability(z, n), n.log_p(z)); },
        out, values(panel), softmax, of_log_p_);
  }

  PanelBuffer<T> buffer_;  // for the exponentials with labels, or the weights of soft targets
  Logits<T> logits_;
  Labels<T> labels_;
  DenseTargetWeights<T> dense_;
  Matrix<T> exponentials_ = {};
  PerRow<T> label_logit_;
  PerRow<T> exp_upstream_;
  // With target_weight, these are each row's Slope.
  PerRow<T> upstream_;
  PerRow<T> extra_;
  PerRow<T> of_log_p_;
  int rows_ = 0;
  bool has_entropy_ = false;
  bool has_exp_upstream_ = false;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
