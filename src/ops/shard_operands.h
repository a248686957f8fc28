// Operand numbers of the ops on shards, for kernels.
#pragma once

namespace oar::shards {

struct Stats {
  enum { kLogits, kTarget, kWeight, kStats };
};

struct Merge {
  enum { kShards, kTarget, kStats, kLoss };
};

struct Backward {
  enum { kUpstream, kLogits, kTarget, kStats, kWeight, kEntropyUpstream, kGradLogits };
};

}  // namespace oar::shards
