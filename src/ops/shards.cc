#include "ops/shards.h"

#include <algorithm>

#include "ops/table.h"

namespace oar {

bool shards::is_shard_op(const OpDecl& op) { return op.options.has(Shared::kScores); }

int64_t shards::stat_count(const OpDecl& op, const OptionValues& options) {
  if (!is_shard_op(op)) return 2;
  const bool scores = op.options.read(Shared::kScores, options, 0) != 0;
  return scores ? OAR_STATS_FOR_SCORES : OAR_STATS_FOR_LOSS;
}

int64_t shards::total_classes(const Arguments& arguments) {
  const auto option = [&](Shared which) {
    return arguments.op.options.read(which, arguments.option_values, 0);
  };
  return std::max(option(Shared::kTotalClasses), option(Shared::kFirstClass) + arguments.classes());
}

void shard_shape(const Signature& call, int operand, SymbolicShape& shape) {
  shape_from_extent(call, operand, shape);
  if (call.extent(operand) != Extent::kRowStats) return;
  shape[0] = SymbolicSize::fixed(shards::stat_count(call.op, call.option_values));
}

}  // namespace oar
