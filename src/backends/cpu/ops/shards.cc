// One shard's statistics, and its gradient from the merged ones. <oarlock/shards.h> defines the
// terms.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/shards.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/rows/cross_entropy_rows-inl.h"
#include "backends/cpu/rows/shard_merge.h"
#include "ops/domain.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

using shards::Backward;
using shards::Stats;

template <class Operands>
TargetOperands target_of(const Arguments& arguments) {
  return {Operands::kTarget, Operands::kWeight, arguments.options<oar_shard_options>().first_class,
          shards::total_classes(arguments)};
}

template <class T>
class StatsWorker {
 public:
  explicit StatsWorker(const KernelCall& call)
      : options_(call.arguments.options<oar_shard_options>()),
        rows_(call, options_, Stats::kLogits, target_of<Stats>(call.arguments)),
        output_(*call.loop, Stats::kStats) {}

  void measure(const Tile& tile) {
    rows_.start(tile);
    std::fill_n(argmax_.data(), tile.rows(), -1);
    RowSums<T, 2> scores(tile);
    rows_.measure(tile, nullptr, [&](const Panel& panel, Matrix<T> z) HWY_ATTR {
      if (options_.scores != 0) add_scores(panel, z, scores);
    });
    scores.copy_to(exp_gap_, tile.rows());
    rows_.zero_ignored(rows_.target_weight);
    rows_.zero_ignored(rows_.target_gap);
  }

  RowStats stats_of(int row) const {
    RowStats stats = rows_.stats_of(row);
    stats.exp_gap = exp_gap_[row];
    stats.argmax = static_cast<double>(options_.first_class + argmax_[row]);
    return stats;
  }
  void adopt(const Tile& /*tile*/, const MergedStats& stats) { merged_ = stats.whole; }

  void finish(const Tile& tile) {
    if (!tile.is_first_part()) return;
    for (int row = 0; row < tile.rows(); ++row) {
      store_stats(tile.is_whole() ? stats_of(row) : merged_[row], options_.scores != 0, output_,
                  tile.first_row() + row);
    }
  }

 private:
  using V = Vec<T>;

  // Sums the entropy's terms. It also counts the maxima, so that only one panel is searched for the
  // argmax.
  void add_scores(const Panel& panel, Matrix<T> z, RowSums<T, 2>& sums) {
    const PerRow<T>& max = rows_.softmax.max;
    fold(
        panel, sums,
        [](V logit, V m) OAR_LAMBDA {
          const auto one = SoftmaxStats<V>::of_logit(logit, m, exp_of_gap(logit - m));
          return Terms<T, 2>{one.exp_gap, one.maxima};
        },
        z, max);
    for (int row = 0; row < panel.rows; ++row) {
      if (argmax_[row] >= 0 || sums[1][row] == 0) continue;
      const Strided<T> logits = panel.along ? z.along(row) : z.across(row);
      int at = 0;
      while (at + 1 < panel.classes && *logits.address(at) != max[row]) ++at;
      argmax_[row] = panel.first_class + at;
    }
  }

  oar_shard_options options_;
  CrossEntropyRows<T> rows_;
  View output_;
  Buffer<int64_t, kMaxTileRows> argmax_;
  PerRow<T> exp_gap_;
  std::span<const RowStats> merged_;
};

template <class T>
class BackwardWorker {
 public:
  explicit BackwardWorker(const KernelCall& call)
      : call_(call),
        options_(call.arguments.options<oar_shard_options>()),
        rows_(call, options_, Backward::kLogits, target_of<Backward>(call.arguments)),
        gradient_(call, Backward::kGradLogits) {}

  // The statistics are an input, so the parts of a row need nothing from each other.
  void measure(const Tile& /*tile*/) {}
  RowStats stats_of(int /*row*/) const { return {}; }
  void adopt(const Tile& /*tile*/, const MergedStats& /*stats*/) {}

  void finish(const Tile& tile) {
    rows_.start(tile);
    read_rows(call_, Backward::kStats, tile, rows_.softmax.max, OAR_STAT_MAX);
    read_rows(call_, Backward::kStats, tile, rows_.softmax.log_sum, OAR_STAT_LOG_SUM);
    read_rows(call_, Backward::kStats, tile, rows_.target_weight, OAR_STAT_SHARE);
    PerRow<T> upstream;
    read_rows(call_, Backward::kUpstream, tile, upstream);
    rows_.find_slopes({options_.z_loss}, [&](int row) OAR_LAMBDA { return upstream.vector(row); });
    if (call_.arguments.has(Backward::kEntropyUpstream)) {
      PerRow<T> entropy;
      read_rows(call_, Backward::kStats, tile, entropy, OAR_STAT_ENTROPY);
      read_rows(call_, Backward::kEntropyUpstream, tile, upstream);
      rows_.add_entropy_slopes(entropy, upstream);
    }
    rows_.write_gradient(tile, nullptr, gradient_);
  }

 private:
  const KernelCall& call_;
  oar_shard_options options_;
  CrossEntropyRows<T> rows_;
  Operand<T> gradient_;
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
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kShards = OAR_FOR_EACH_TARGET(add_shards);
}
#endif
