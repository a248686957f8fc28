// Draws calls of the ops on shards, whose options and inputs must be consistent with each other.
#pragma once

#include "conformance/inputs/cases.h"
#include "conformance/inputs/random.h"
#include "conformance/runner/problem.h"

namespace oar::conformance {

// Puts the shard somewhere among a larger number of classes.
void place_shard(const OpDecl& op, const Case& spec, Random& random, OptionValues& options);

// For the merge, the case's axis counts shards, each of which has several statistics.
Dims gathered_shape(const OpDecl& op, const Case& spec, const OptionValues& options);

void fill_shard_inputs(const Registry& registry, const Problem& problem, const Case& spec,
                       Random& random);

}  // namespace oar::conformance
