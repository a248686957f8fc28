// One shard's statistics, and its gradient from the merged ones. docs/sharding.md defines the
// terms.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/shards.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#include "backends/cpu/rows/logits-inl.h"
#include "backends/cpu/rows/shard_merge.h"
#include "backends/cpu/rows/target_weights-inl.h"
#include "ops/domain.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

using shards::Backward;
using shards::Stats;

template <class T>
HWY_INLINE T& element(const Panel& panel, Matrix<T> values, int row, int64_t class_in_panel) {
  return panel.along ? *values.along(row).address(class_in_panel)
                     : *values.across(row).address(class_in_panel);
}

// A tile's logits and its target, of which only a part lies in the shard.
template <class T, class Operands>
class ShardRows {
 protected:
  explicit ShardRows(const KernelCall& call)
      : call_(call),
        options_(call.arguments.options<oar_shard_options>()),
        logits_(call, Operands::kLogits,
                {.scale = options_.logit_scale, .softcap = options_.softcap}),
        soft_(call, is_float(call.arguments[Operands::kTarget].dtype) ? Operands::kTarget : -1),
        spread_(options_.label_smoothing /
                static_cast<double>(std::max<int64_t>(shards::total_classes(call.arguments), 1))) {}

  // Returns how many rows are kept.
  int read_target(const Tile& tile) {
    const int rows = tile.rows();
    kept_.fill(rows, 1);
    std::fill_n(labels_.data(), rows, -1);
    if (soft_) return rows;
    read_labels(View(*call_.loop, Operands::kTarget), tile.first_row(), rows, labels_.data());
    int kept = 0;
    for (int row = 0; row < rows; ++row) {
      const bool keep = labels_[row] != options_.ignore_index;
      const int64_t own = keep ? labels_[row] - options_.first_class : -1;
      labels_[row] = own >= 0 && own < tile.classes() ? own : -1;
      kept_[row] = keep ? 1 : 0;
      kept += keep ? 1 : 0;
    }
    if (call_.arguments.has(Operands::kWeight)) {
      read_indexed(weights_from(call_, Operands::kWeight, 0), labels_.data(), rows,
                   label_weights_.data());
    } else {
      label_weights_.fill(rows, 1);
    }
    return kept;
  }

  // From soft targets or from smoothing.
  bool has_dense_weights() const { return soft_ || spread_ != 0; }

  Matrix<T> dense_weights(const Panel& panel) {
    using V = Vec<T>;
    const PerClass<T> weights = {class_weights_.data()};
    if (call_.arguments.has(Operands::kWeight)) {
      read_grid(weights_from(call_, Operands::kWeight, panel.first_class), 1, panel.classes,
                weights.data, 0);
    } else {
      std::fill_n(weights.data, panel.classes, T{1});
    }
    const Matrix<T> target_weights = target_weights_.matrix(panel);
    if (soft_) {
      map(
          panel, target_weights,
          [keep = V(1 - options_.label_smoothing), spread = V(spread_)](V q, V w)
              OAR_LAMBDA { return w * mul_add(q, keep, spread); },
          soft_.read(panel), weights);
    } else {
      map(
          panel, target_weights, [spread = V(spread_)](V w) OAR_LAMBDA { return w * spread; },
          weights);
    }
    return target_weights;
  }

  // Calls visit(row, element) for each label that falls in the panel.
  template <class Visit>
  HWY_INLINE void for_each_label(const Panel& panel, Matrix<T> values, Visit visit) const {
    for (int row = 0; row < panel.rows; ++row) {
      const int64_t at = labels_[row] - panel.first_class;
      if (at >= 0 && at < panel.classes) visit(row, element(panel, values, row, at));
    }
  }

  void pick_label_logits(const Panel& panel, Matrix<T> z) {
    for_each_label(panel, z, [&](int row, T logit) { label_logits_[row] = logit; });
  }

  const KernelCall& call_;
  oar_shard_options options_;
  Logits<T> logits_;
  Operand<T> soft_;
  double spread_;  // each class's target weight under smoothing, before its weight
  PanelBuffer<T> target_weights_;
  Buffer<T, kPanelElements + kPanelSlack> class_weights_;
  Buffer<int64_t, kMaxTileRows> labels_;  // within the shard, or -1
  PerRow<T> kept_;
  // These two are set for a label within the shard.
  PerRow<T> label_weights_;
  PerRow<T> label_logits_;
};

template <class T>
class StatsWorker : ShardRows<T, Stats> {
 public:
  explicit StatsWorker(const KernelCall& call) : ShardRows<T, Stats>(call) {}

  void operator()(const Tile& tile) {
    this->read_target(tile);
    std::fill_n(argmax_.data(), tile.rows(), -1);
    RowSums<T, 2> dense(tile);
    RowSums<T, 2> scores(tile);
    stats_.measure(tile, this->logits_, [&](const Panel& panel, Matrix<T> z) HWY_ATTR {
      this->pick_label_logits(panel, z);
      if (this->has_dense_weights()) add_dense_weights(panel, z, dense);
      if (this->options_.scores != 0) add_scores(panel, z, scores);
    });
    const View out(*this->call_.loop, Stats::kStats);
    for (int row = 0; row < tile.rows(); ++row) {
      store_stats(finish(row, dense, scores), this->options_.scores != 0, out,
                  tile.first_row() + row);
    }
  }

 private:
  using V = Vec<T>;

  void add_dense_weights(const Panel& panel, Matrix<T> z, RowSums<T, 2>& sums) {
    fold(
        panel, sums,
        [](V a, V logit, V m) OAR_LAMBDA {
          const V gap = select(logit == -kInfinity, V(kInfinity), m - logit);
          return Terms<T, 2>{a, zero_if(a == 0, a * gap)};
        },
        this->dense_weights(panel), z, stats_.max);
  }

  // Sums exp(z - max) (max - z), and counts the maxima, so that only one panel is searched for one.
  void add_scores(const Panel& panel, Matrix<T> z, RowSums<T, 2>& sums) {
    fold(
        panel, sums,
        [](V logit, V m) OAR_LAMBDA {
          const V e = exp_of_gap(logit - m);
          return Terms<T, 2>{zero_if(e == 0, e * (m - logit)), one_if(logit == m)};
        },
        z, stats_.max);
    for (int row = 0; row < panel.rows; ++row) {
      if (argmax_[row] >= 0 || sums[1][row] == 0) continue;
      int at = 0;
      while (at + 1 < panel.classes && element(panel, z, row, at) != stats_.max[row]) ++at;
      argmax_[row] = panel.first_class + at;
    }
  }

  ShardStats finish(int row, const RowSums<T, 2>& dense, const RowSums<T, 2>& scores) const {
    ShardStats result = {.max = stats_.max[row], .log_sum = stats_.log_sum[row]};
    if (this->has_dense_weights() && this->kept_[row] != 0) {
      result.target_weight = dense[0][row];
      result.gap = dense[1][row];
    }
    if (this->labels_[row] >= 0) {
      result.add_target_weight(this->label_weights_[row] * (1 - this->options_.label_smoothing),
                               this->label_logits_[row]);
    }
    if (result.settle() && this->options_.scores != 0) {
      result.set_scores(scores[0][row], this->options_.first_class + argmax_[row]);
    }
    return result;
  }

  RowStats<T> stats_;
  Buffer<int64_t, kMaxTileRows> argmax_;
};

template <class T>
class BackwardWorker : ShardRows<T, Backward> {
 public:
  explicit BackwardWorker(const KernelCall& call)
      : ShardRows<T, Backward>(call),
        gradient_(call, Backward::kGradLogits),
        has_entropy_(call.arguments.has(Backward::kEntropyUpstream)) {}

  void operator()(const Tile& tile) {
    const int kept = this->read_target(tile);
    read_factors(tile);
    // Later sweeps read the logits again, which an in-place gradient would have replaced.
    const bool apart = has_entropy_ || this->logits_.is_capped();
    for (const Panel panel : tile) {
      const Matrix<T> out = apart ? gradient_.open_apart(panel) : gradient_.open(panel);
      if (kept > 0) {
        write_loss_gradient(panel, out);
        if (has_entropy_) add_entropy_gradient(panel, out);
        this->logits_.chain(panel, out);
      }
      if (kept < tile.rows()) {
        map(
            panel, out, [](V dz, V keep) OAR_LAMBDA { return zero_if(keep == 0, dz); }, out,
            this->kept_);
      }
      gradient_.commit(panel, out);
    }
  }

 private:
  using V = Vec<T>;

  void read_factors(const Tile& tile) {
    const KernelCall& call = this->call_;
    read_rows(call, Backward::kUpstream, tile, upstream_);
    read_rows(call, Backward::kStats, tile, max_, OAR_STAT_MAX);
    read_rows(call, Backward::kStats, tile, log_sum_, OAR_STAT_LOG_SUM);
    read_rows(call, Backward::kStats, tile, total_weight_, OAR_STAT_SHARE);
    if (has_entropy_) {
      read_rows(call, Backward::kEntropyUpstream, tile, entropy_upstream_);
      read_rows(call, Backward::kStats, tile, entropy_, OAR_STAT_ENTROPY);
    }
    z_slope_.set(
        tile.rows(),
        [twice = V(2 * this->options_.z_loss)](V m, V sum) OAR_LAMBDA { return twice * (m + sum); },
        max_, log_sum_);
    of_p_.set(
        tile.rows(), [](V g, V total, V extra) OAR_LAMBDA { return g * (total + extra); },
        upstream_, total_weight_, z_slope_);
  }

  // upstream (p (total target weight + z-loss slope) - a), for the transformed logits.
  void write_loss_gradient(const Panel& panel, Matrix<T> out) {
    const Matrix<T> z = this->logits_.read(panel);
    const Prefetch ahead = this->logits_.raw().next_panel(panel);
    this->pick_label_logits(panel, z);
    if (this->has_dense_weights()) {
      map(
          panel, out,
          [](V logit, V a, V m, V sum, V f, V g, Prefetch)
              OAR_LAMBDA { return negated_mul_add(g, a, exp_of_gap((logit - m) - sum) * f); },
          z, this->dense_weights(panel), max_, log_sum_, of_p_, upstream_, ahead);
    } else {
      map(
          panel, out,
          [](V logit, V m, V sum, V f, Prefetch)
              OAR_LAMBDA { return exp_of_gap((logit - m) - sum) * f; },
          z, max_, log_sum_, of_p_, ahead);
    }
    this->for_each_label(panel, out, [&](int row, T& dz) { dz = static_cast<T>(at_label(row)); });
  }

  // With p - 1 taken whole, so that a confident row's tiny gradient keeps its precision.
  double at_label(int row) const {
    const double log_p = (double{this->label_logits_[row]} - max_[row]) - log_sum_[row];
    const double a =
        this->label_weights_[row] * (1 - this->options_.label_smoothing + this->spread_);
    return upstream_[row] *
           (std::exp(log_p) * (total_weight_[row] - a + z_slope_[row]) + a * std::expm1(log_p));
  }

  // The entropy H has the slope -p (log p + H).
  void add_entropy_gradient(const Panel& panel, Matrix<T> out) {
    map(
        panel, out,
        [](V dz, V logit, V m, V sum, V entropy, V g) OAR_LAMBDA {
          const V log_p = (logit - m) - sum;
          return negated_mul_add(g, weighted(exp_of_gap(log_p), log_p + entropy), dz);
        },
        out, this->logits_.read(panel), max_, log_sum_, entropy_, entropy_upstream_);
  }

  Operand<T> gradient_;
  bool has_entropy_;
  PerRow<T> upstream_;
  PerRow<T> entropy_upstream_;
  PerRow<T> max_;
  PerRow<T> log_sum_;
  PerRow<T> total_weight_;
  PerRow<T> entropy_;
  PerRow<T> z_slope_;
  PerRow<T> of_p_;
};

template <class Worker>
oar_status run(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  check_domains(call.arguments);
  sum_over_tiles<Worker>(call);
  return OAR_OK;
}

void add_shards(std::vector<Kernel>& kernels) {
  add_rows(kernels, "shard_stats", run<StatsWorker<float>>, run<StatsWorker<double>>);
  add_rows(kernels, "merge_shard_stats", merge_shard_stats, merge_shard_stats);
  add_rows(kernels, "shard_backward", run<BackwardWorker<float>>, run<BackwardWorker<double>>);
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kShards = OAR_FOR_EACH_TARGET(add_shards);
}
#endif
