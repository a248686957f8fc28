#include "backends/cpu/rows/parts.h"

#include <array>

#include "backends/cpu/tasks.h"

namespace oar::cpu {
namespace {

// With this many tiles, each thread takes whole ones. It then waits for no other thread, and a tile
// is often still in its cache when it is finished.
constexpr int64_t kEnoughTiles = 16;
// The most rows whose parts are measured together.
constexpr int kMaxGroupRows = 64;

// Merges `count` parts that lie `stride` apart. Adding them in pairs keeps float64's rounding error
// from growing with their number.
// NOLINTNEXTLINE(misc-no-recursion)
RowStats add_in_pairs(const RowStats* parts, int count, ptrdiff_t stride, double max) {
  if (count == 1) return parts->rebased(max);
  const int half = count / 2;
  return add_in_pairs(parts, half, stride, max) +
         add_in_pairs(parts + half * stride, count - half, stride, max);
}

RowStats merge_parts(const RowStats* parts, int count, ptrdiff_t stride) {
  double max = -scalar::kInfinity;
  for (int i = 0; i < count; ++i) max = scalar::at_least(max, parts[i * stride].max);
  return add_in_pairs(parts, count, stride, max);
}

// Consecutive tiles, few enough for the statistics of all their parts to lie on the stack.
class TileGroup {
 public:
  static int64_t most_tiles(const Tiling& tiling) {
    return std::min(kMaxRowParts / tiling.parts(), kMaxGroupRows) / tiling.most_rows();
  }

  TileGroup(const Tiling& tiling, int64_t first_tile, int64_t tiles)
      : tiling_(tiling), first_tile_(first_tile), tiles_(tiles) {}

  double run(const oar_executor& executor, const PartSteps& steps) {
    const int parts = tiling_.parts();
    const ptrdiff_t stride = tiling_.most_rows();
    sum_over_units(executor, [&](const Tile& part, int64_t unit) {
      steps.measure(part, std::span(own_).subspan(unit * stride, part.rows()));
      return 0.0;
    });
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      const int rows = tiling_.tile(first_tile_ + tile).rows();
      for (int row = 0; row < rows; ++row) {
        whole_[tile * stride + row] =
            merge_parts(&own_[tile * parts * stride + row], parts, stride);
      }
    }
    return sum_over_units(executor, [&](const Tile& part, int64_t unit) {
      return steps.finish(part, {std::span(own_).subspan(unit * stride, part.rows()),
                                 std::span(whole_).subspan(unit / parts * stride, part.rows())});
    });
  }

 private:
  // A unit is one part of one tile.
  template <class Step>
  double sum_over_units(const oar_executor& executor, const Step& step) const {
    const int parts = tiling_.parts();
    const Work work = {tiles_ * parts, tiling_.tile_elements() / parts, Subnormals::kMayFlush};
    return sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) {
      double sum = 0;
      for (int64_t unit = begin; unit < end; ++unit) {
        const Tile tile = tiling_.tile(first_tile_ + unit / parts);
        sum += step(tile.part(static_cast<int>(unit % parts), parts), unit);
      }
      return sum;
    });
  }

  const Tiling& tiling_;
  int64_t first_tile_;
  int64_t tiles_;
  std::array<RowStats, kMaxRowParts> own_;
  std::array<RowStats, kMaxGroupRows> whole_;
};

// Not inlined, so that a thread's stack never has room set aside for two groups.
[[gnu::noinline]] double sum_over_groups(const oar_executor& executor, const Tiling& tiling,
                                         const PartSteps& steps, int64_t begin, int64_t end,
                                         int64_t group_tiles) {
  double sum = 0;
  for (int64_t first = begin; first < end; first += group_tiles) {
    sum += TileGroup(tiling, first, std::min(group_tiles, end - first)).run(executor, steps);
  }
  return sum;
}

}  // namespace

double sum_over_parts(const oar_executor& executor, const Tiling& tiling, const PartSteps& steps) {
  const int64_t tiles = tiling.tiles();
  if (tiles == 0) return 0;
  if (tiles < kEnoughTiles) {
    const FloatMode mode(Subnormals::kKeep);
    return sum_over_groups(executor, tiling, steps, 0, tiles, TileGroup::most_tiles(tiling));
  }
  const Work work = {tiles, tiling.tile_elements(), Subnormals::kKeep};
  return sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) {
    return sum_over_groups(kCallingThread, tiling, steps, begin, end, 1);
  });
}

}  // namespace oar::cpu
