#include "backends/cpu/rows/shard_merge.h"

#include "backends/cpu/tasks.h"

namespace oar::cpu {

void store_stats(const scalar::SoftmaxStats<double>& stats, bool scores, const View& to,
                 int64_t row) {
  std::byte* const data = to.run_at(row).data;
  write_shard_stats(stats, scores, [&](int which, double value) {
    store_element(data + which * to.axis_stride() * size_of(to.dtype()), to.dtype(), value);
  });
}

oar_status merge_shard_stats(const KernelCall& call) {
  using shards::Merge;
  const Arguments& arguments = call.arguments;
  const auto options = arguments.options<oar_merge_shard_stats_options>();
  const bool scores = options.scores != 0;
  const scalar::CrossEntropy objective = {options.z_loss};
  const View gathered(*call.loop, Merge::kShards);
  const View target(*call.loop, Merge::kTarget);
  const View stats(*call.loop, Merge::kStats);
  const View loss(*call.loop, Merge::kLoss);
  const int64_t step = gathered.axis_stride() * size_of(gathered.dtype());
  constexpr int64_t kScalarCost = 16;
  const Work work = {call.loop->count, kScalarCost * (OAR_STATS_FOR_LOSS + call.loop->axis_size),
                     Subnormals::kKeep};
  sum_over_tasks(call.executor, work, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      // Without shards the tensor is null, and may not be offset.
      const std::byte* const data = call.loop->axis_size > 0 ? gathered.run_at(row).data : nullptr;
      const auto merged = scalar::merge_shards(call.loop->axis_size, scores, [&](int64_t i) {
        return load_element(data + i * step, gathered.dtype());
      });
      store_stats(merged, scores, stats, row);
      if (!arguments.has(Merge::kLoss)) continue;
      const bool ignored =
          arguments.has(Merge::kTarget) &&
          load_integer(target.run_at(row).data, target.dtype()) == options.ignore_index;
      store_element(
          loss.run_at(row).data, loss.dtype(),
          ignored ? 0
                  : objective.value(merged.normaliser(), merged.target_weight, merged.target_gap));
    }
    return 0.0;
  });
  return OAR_OK;
}

}  // namespace oar::cpu
