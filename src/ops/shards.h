// The sizes that the options of the ops on shards set.
#pragma once

#include <oarlock/shards.h>

#include "ops/arguments.h"
#include "ops/shard_operands.h"

namespace oar::shards {

bool is_shard_op(const OpDecl& op);

// These two answer for any op. The first size of its kRowStats operands:
int64_t stat_count(const OpDecl& op, const OptionValues& options);
// The number of classes that its labels choose among:
int64_t total_classes(const Arguments& arguments);

}  // namespace oar::shards
