// Cuts a row op's work into tiles, panels and parts.
//
// The direction, the panels and the parts decide the order of a row's sums. They follow from the
// row's length and stride alone, so that its result does not depend on the rest of the batch. Only
// the choice of which rows share a tile looks at the batch.
#pragma once

#include "backends/cpu/rows/tile.h"
#include "runtime/backend.h"

namespace oar::cpu {

// For most ops, a shorter row's horizontal steps cost more than transposing it.
inline constexpr int kUsualShortestAlong = 48;
// No target has more lanes. Vectors cannot run along a shorter row.
inline constexpr int kWidestVector = 16;
// A tile's rows times its parts never come to more.
inline constexpr int kMaxRowParts = 512;

class Tiling {
 public:
  Tiling(const KernelCall& call, int shortest_along);

  int64_t tiles() const { return runs_ * tiles_per_run_; }
  int most_rows() const { return static_cast<int>(std::min<int64_t>(full_.rows, run_)); }
  int64_t tile_elements() const { return most_rows() * classes_; }
  // 1 unless the rows are long enough to split.
  int parts() const { return parts_; }

  Tile tile(int64_t index) const {
    const int64_t run = runs_ == 1 ? 0 : index / tiles_per_run_;
    const int64_t in_run = (index - run * tiles_per_run_) * full_.rows;
    Panel first = full_;
    first.first_row = run * run_ + in_run;
    first.rows = static_cast<int>(std::min<int64_t>(full_.rows, run_ - in_run));
    return {first, classes_, panels_};
  }

 private:
  void plan_along(int interleaved_rows);
  void plan_across();
  void plan_parts(int64_t most_whole_panels, int64_t fewest_part_panels);

  int64_t classes_;
  int64_t panels_ = 0;
  int parts_ = 1;
  Panel full_ = {};
  // The rows come in `runs_` runs of `run_`, and no tile spans two of them.
  int64_t run_;
  int64_t runs_ = 1;
  int64_t tiles_per_run_ = 0;
};

}  // namespace oar::cpu
