// Cuts a map's loop into blocks whose operands fit in the first-level cache. The blocks depend on
// the layout alone, never on addresses or on the thread count.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/simd/view.h"
#include "layout/loop.h"

namespace oar::cpu {

// A line is a run along the loop's innermost dimension. A block of several lines takes the same
// part of each. A block of one line is any range of the flat index, and may span dimensions.
struct Block {
  int64_t first;  // the loop's flat index
  int lines;
  int length;

  int size() const { return lines * length; }
  bool operator==(const Block&) const = default;
};

// The dimension along which some operand's elements lie closer than along the innermost one, if
// there is one. Such an operand is transposed with respect to the loop.
std::optional<int> transposed_dimension(const Loop& loop, int operand_count);

class Blocks {
 public:
  struct Limits {
    int capacity;  // the most elements in a block
    // The inner loop takes this many elements at once. At the end of a line that is no multiple of
    // it, it computes some of them twice.
    int step;
    bool is_light;  // whether computing an element twice is cheaper than copying it
    // Whether the inner loop reaches every operand's lines where they lie. Blocks of such lines
    // need not fit in a buffer, and are larger, to spread the cost of setting each up.
    bool needs_no_buffers = false;
  };

  Blocks(const Loop& loop, int operand_count, Limits limits);

  // The loop that blocks index. Its outer dimensions may be in a new order.
  const Loop& loop() const { return reordered_ ? *reordered_ : given_; }
  int64_t count() const { return count_; }
  int usual_size() const { return lines_ * length_; }

  Block operator[](int64_t index) const {
    const int64_t band = index / blocks_per_line_;
    const int64_t plane = band / bands_per_plane_;
    const int64_t column = (index - band * blocks_per_line_) * length_;
    const int64_t line = (band - plane * bands_per_plane_) * lines_;
    return {(plane * plane_lines_ + line) * line_size_ + column,
            static_cast<int>(std::min<int64_t>(lines_, plane_lines_ - line)),
            static_cast<int>(std::min<int64_t>(length_, line_size_ - column))};
  }

 private:
  const Loop& given_;
  std::optional<Loop> reordered_;
  // The loop is seen as planes of lines. A band is the blocks that lie side by side in a plane.
  int64_t plane_lines_ = 1;
  int64_t line_size_ = 1;
  int lines_ = 1;
  int length_ = 1;
  int64_t blocks_per_line_ = 1;
  int64_t bands_per_plane_ = 1;
  int64_t count_ = 0;
};

// One operand, addressed by blocks.
class BlockView {
 public:
  BlockView() = default;
  BlockView(const Loop& loop, int operand)
      : view_(loop, operand),
        line_stride_(loop.rank > 1 ? loop.operands[operand].strides[loop.rank - 2] : 0) {}

  const View& view() const { return view_; }

  // The block as a single grid, unless it spans a gap in this operand.
  std::optional<Grid> grid_of(Block block) const {
    const View::Run run = view_.run_at(block.first);
    if (run.length < block.length) return std::nullopt;
    return Grid{run.data, view_.dtype(), line_stride_, view_.stride()};
  }

  // As View::for_each_grid.
  template <class Visit>
  void for_each_grid(Block block, int64_t axis_index, Visit visit) const {
    if (block.lines == 1) return view_.for_each_grid(block.first, block.length, axis_index, visit);
    const Grid grid = {view_.run_at(block.first, axis_index).data, view_.dtype(), line_stride_,
                       view_.stride()};
    if (grid.line_stride == grid.stride * block.length) {
      visit(grid, 0, 1, block.size());
    } else {
      visit(grid, 0, block.lines, block.length);
    }
  }

 private:
  View view_;
  int64_t line_stride_ = 0;
};

}  // namespace oar::cpu
