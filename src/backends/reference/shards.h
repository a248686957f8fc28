#pragma once

#include "backends/reference/cross_entropy.h"

namespace oar::reference {

// One row's target weights, for the classes of the call's shard. An ignored row has none.
Row shard_target_weights(const Call& call, const CrossEntropy& problem, int64_t row);

// One row of merge_shard_stats' input: each shard's statistics, and the merged ones.
struct MergedRow {
  MergedRow(const Call& call, int64_t row);

  std::vector<Row> shards;
  Row log_masses;  // the log of each shard's part of the whole probability
  Row stats;
};

}  // namespace oar::reference
