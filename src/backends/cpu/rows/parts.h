// Runs a row op on long rows, which it splits into parts that different threads can take.
//
// Each part is measured on its own, the parts' statistics are merged, and then each part is
// finished with those of the whole row. A long row is computed in this way even if one thread does
// all of it, so its bits depend neither on the threads nor on the number of rows.
#pragma once

#include <span>

#include "backends/cpu/rows/scalar.h"
#include "backends/cpu/rows/tiling.h"

namespace oar::cpu {

// An op that has only plain sums puts them in `others` and `exp_upstream`, and leaves `max` at its
// default. Merging then just adds them.
using RowStats = scalar::SoftmaxStats<double>;

// For each row of a tile.
struct MergedStats {
  std::span<const RowStats> own;  // of the part that is being finished
  std::span<const RowStats> whole;
};

// Several threads call these at once.
class PartSteps {
 public:
  virtual void measure(const Tile& part, std::span<RowStats> rows) const = 0;
  virtual double finish(const Tile& part, const MergedStats& stats) const = 0;

 protected:
  ~PartSteps() = default;
};

// Returns the sum of what finish() returns.
double sum_over_parts(const oar_executor& executor, const Tiling& tiling, const PartSteps& steps);

}  // namespace oar::cpu
