#include "backends/cpu/map/blocks.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace oar::cpu {
namespace {

// A tile has this many lines, so that a transposed operand's cache lines are used whole.
constexpr int kTileLines = 32;
// With lines shorter than this, reordering would scatter the other operands in too small pieces.
constexpr int kShortestMovedLine = 8;

constexpr int kUnbufferedGrowth = 4;

// Moves a dimension to just outside the innermost one.
void move_inward(Loop& loop, int dimension) {
  const auto move = [&](auto& values) {
    std::rotate(values.begin() + dimension, values.begin() + dimension + 1,
                values.begin() + loop.rank - 1);
  };
  move(loop.sizes);
  for (Loop::Operand& operand : loop.operands) move(operand.strides);
}

// Whether the inner loop should run on each line where it lies, and not on a packed copy of many.
bool suits_inner_loop(int64_t line_size, const Blocks::Limits& limits) {
  const int64_t repeated = round_up(line_size, limits.step) - line_size;
  return line_size >= limits.step && (limits.is_light || repeated <= line_size / 8);
}

// The length of a flat block. It holds whole inner dimensions, so that each operand takes few
// copies, and one that repeats is the same in every block. If it can, it holds whole steps too.
int flat_length(const Loop& loop, const Blocks::Limits& limits) {
  int64_t unit = 1;
  for (int d = loop.rank - 1; d > 0 && unit * loop.sizes[d] <= limits.capacity; --d) {
    unit *= loop.sizes[d];
  }
  if (const int64_t both = std::lcm(unit, limits.step); both <= limits.capacity) unit = both;
  return static_cast<int>(limits.capacity / unit * unit);
}

}  // namespace

std::optional<int> transposed_dimension(const Loop& loop, int operand_count) {
  for (int i = 0; i < operand_count; ++i) {
    const auto distance = [&](int d) { return std::abs(loop.operands[i].strides[d]); };
    int closest = loop.rank - 1;
    for (int d = 0; d < loop.rank - 1; ++d) {
      if (distance(d) != 0 && distance(d) < distance(closest)) closest = d;
    }
    if (closest != loop.rank - 1) return closest;
  }
  return std::nullopt;
}

Blocks::Blocks(const Loop& loop, int operand_count, Limits limits) : given_(loop) {
  if (loop.count == 0) return;
  const int largest = limits.capacity * (limits.needs_no_buffers ? kUnbufferedGrowth : 1);
  if (loop.rank == 1) {
    line_size_ = loop.count;
    length_ = largest;
    count_ = blocks_per_line_ = ceil_div(line_size_, length_);
    return;
  }
  line_size_ = loop.sizes[loop.rank - 1];
  const std::optional<int> transposed = transposed_dimension(loop, operand_count);
  if (transposed && *transposed != loop.rank - 2 && line_size_ >= kShortestMovedLine) {
    move_inward(reordered_.emplace(loop), *transposed);
  }
  plane_lines_ = this->loop().sizes[loop.rank - 2];

  if (transposed && line_size_ > limits.capacity / kTileLines) {
    lines_ = static_cast<int>(std::min<int64_t>(plane_lines_, kTileLines));
    const int widest = limits.capacity / lines_ / limits.step * limits.step;
    length_ = static_cast<int>(std::min<int64_t>(line_size_, widest));
  } else if (suits_inner_loop(line_size_, limits)) {
    length_ = static_cast<int>(std::min<int64_t>(line_size_, largest));
    // An input that is constant along a line still takes a step's room for each line.
    const int most_lines = std::min(largest / length_, limits.capacity / limits.step);
    lines_ = static_cast<int>(std::min<int64_t>(plane_lines_, most_lines));
  } else {
    plane_lines_ = 1;
    line_size_ = loop.count;
    length_ = flat_length(this->loop(), limits);
  }
  blocks_per_line_ = ceil_div(line_size_, length_);
  bands_per_plane_ = ceil_div(plane_lines_, lines_);
  count_ = loop.count / (plane_lines_ * line_size_) * bands_per_plane_ * blocks_per_line_;
}

}  // namespace oar::cpu
