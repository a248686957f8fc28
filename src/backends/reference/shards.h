#pragma once

#include "backends/reference/cross_entropy.h"

namespace oar::reference {

// Each class's share of one row's target, for the shard that the call has. An ignored row has none.
Row shard_shares(const Call& call, const CrossEntropy& problem, int64_t row);

// One row of merge_shard_stats' input: each shard's statistics, and what they come to.
struct MergedRow {
  MergedRow(const Call& call, int64_t row);

  std::vector<Row> shards;
  Row log_masses;  // the log of each shard's part of the whole probability
  Row stats;
};

}  // namespace oar::reference
