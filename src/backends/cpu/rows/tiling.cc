#include "backends/cpu/rows/tiling.h"

#include <bit>
#include <cstdlib>

namespace oar::cpu {
namespace {

// `stride` is the distance between a row's classes.
bool runs_along(const KernelCall& call, int64_t stride, int shortest_along) {
  const int64_t classes = call.loop->axis_size;
  if (stride == 1) return classes >= shortest_along;
  if (classes < kUsualShortestAlong) return false;
  // A broadcast row can be read in either direction. The result is usually dense in the last axis.
  if (stride == 0) return call.arguments.axis == call.arguments.primary().rank() - 1;
  // With a small stride, too few rows lie between two classes to fill the lanes of a vector.
  return stride < kWidestVector;
}

}  // namespace

Tiling::Tiling(const KernelCall& call, int shortest_along)
    : classes_(call.loop->axis_size), run_(call.loop->count) {
  const Loop& loop = *call.loop;
  const Loop::Operand& primary = loop.operands[call.arguments.op.primary];
  const int64_t stride = std::abs(primary.axis_stride);
  if (runs_along(call, stride, shortest_along)) {
    plan_along(std::max(static_cast<int>(stride), 1));
  } else {
    plan_across();
    // A tile of adjacent rows needs no copy. That repays some idle lanes, unless it is tiny.
    const int64_t adjacent = primary.strides[loop.rank - 1] == 1 ? loop.sizes[loop.rank - 1] : 0;
    if (adjacent >= int64_t{2} * kWidestVector && classes_ >= kPanelElements / 4 / adjacent) {
      run_ = adjacent;
      runs_ = loop.count / adjacent;
    }
  }
  tiles_per_run_ = ceil_div(run_, full_.rows);
}

// Rows of stride n usually lie n at a time in the same cache lines, as an image's channels do. A
// tile takes them together, so that those lines are read and written once.
void Tiling::plan_along(int interleaved_rows) {
  const int room =
      (kPanelElements + kPanelSlack) / interleaved_rows / kWidestVector * kWidestVector;
  full_.along = true;
  full_.classes = static_cast<int>(std::min<int64_t>(classes_, room - kPanelSlack));
  panels_ = std::max<int64_t>(ceil_div(classes_ - kPanelSlack, full_.classes), 1);
  full_.line_stride = static_cast<int>(round_up(std::min<int64_t>(classes_, room), kWidestVector));
  full_.rows =
      std::max(kPanelElements / full_.line_stride / interleaved_rows, 1) * interleaved_rows;
  plan_parts(16, 4);
}

void Tiling::plan_across() {
  // A panel spans at least a few cache lines of each class.
  constexpr int kFewestRows = 64;
  full_.classes = static_cast<int>(std::clamp<int64_t>(classes_, 1, kPanelElements / kFewestRows));
  panels_ = ceil_div(classes_, full_.classes);
  full_.rows =
      std::min(kPanelElements / full_.classes / kWidestVector * kWidestVector, kMaxTileRows);
  full_.line_stride = full_.rows;
  // Merging takes a scalar exp() for each row of each part, and here a panel has many rows.
  plan_parts(32, 16);
}

void Tiling::plan_parts(int64_t most_whole_panels, int64_t fewest_part_panels) {
  constexpr int kMaxParts = 64;
  if (panels_ <= most_whole_panels) return;
  const int most = std::min(kMaxParts, kMaxRowParts / full_.rows);
  // A power of two divides evenly among the usual thread counts.
  parts_ = static_cast<int>(
      std::bit_floor<uint64_t>(std::min<int64_t>(panels_ / fewest_part_panels, most)));
}

}  // namespace oar::cpu
