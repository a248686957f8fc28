// The scalar part of the ops on shards. Every instruction set shares it, and so merges to the same
// bits.
#pragma once

#include "backends/cpu/rows/scalar.h"
#include "backends/cpu/simd/targets.h"
#include "backends/cpu/simd/view.h"
#include "ops/shards.h"

namespace oar::cpu {

void store_stats(const scalar::SoftmaxStats<double>& stats, bool scores, const View& to,
                 int64_t row);

oar_status merge_shard_stats(const KernelCall& call);

}  // namespace oar::cpu
