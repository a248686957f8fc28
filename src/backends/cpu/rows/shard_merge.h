// The scalar part of the ops on shards. Every instruction set shares it, and so merges to the same
// bits.
#pragma once

#include <cmath>

#include "backends/cpu/simd/targets.h"
#include "backends/cpu/simd/view.h"
#include "ops/shards.h"

namespace oar::cpu {

#define OAR_SCALAR inline
#include "formulas/rows/shard_stats.inc"
#undef OAR_SCALAR

void store_stats(const ShardStats& stats, bool scores, const View& to, int64_t row);

oar_status merge_shard_stats(const KernelCall& call);

}  // namespace oar::cpu
