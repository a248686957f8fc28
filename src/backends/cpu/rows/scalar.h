// The row formulas in plain doubles, for code that takes one row at a time. Every instruction set
// shares them.
#pragma once

#include <oarlock/shards.h>

#include <cmath>

#include "formulas/rows/denominator.h"

namespace oar::cpu::scalar {

inline constexpr bool kFusesMulAdd = false;

// vec-inl.h has its own meaning for this macro, and may have come first.
#pragma push_macro("OAR_FORMULA")
#undef OAR_FORMULA
#define OAR_FORMULA inline
#include "formulas/elementary.inc"
// Each of these builds on those before it.
#include "formulas/rows/double.inc"
#include "formulas/rows/stats.inc"
// These need all of the above.
#include "formulas/rows/divergence.inc"
#include "formulas/rows/further_stats.inc"
#include "formulas/rows/objectives.inc"
#include "formulas/rows/shard_stats.inc"
#pragma pop_macro("OAR_FORMULA")

}  // namespace oar::cpu::scalar
