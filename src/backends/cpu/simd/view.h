#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "layout/loop.h"

namespace oar::cpu {

// A two-dimensional block of elements. `line_stride` steps to the next line and `stride` along a
// line; both count elements.
struct Grid {
  std::byte* data;
  DType dtype;
  int64_t line_stride;
  int64_t stride;
};

// One operand, addressed by the loop's flat index. The planner can only merge dimensions that are
// contiguous in all operands. This merges further those that are contiguous in this one, so that a
// dense input is still read as one long run when its weight is broadcast.
class View {
 public:
  // `length` elements that are stride() apart. There are `repeats` such runs, repeat_stride()
  // apart.
  struct Run {
    std::byte* data;
    int64_t length;
    int64_t repeats;
  };

  View() = default;
  View(const Loop& loop, int operand)
      : data_(loop.operands[operand].data),
        dtype_(loop.operands[operand].dtype),
        axis_stride_(loop.operands[operand].axis_stride) {
    for (int d = loop.rank - 1; d >= 0; --d) {
      const int64_t stride = loop.operands[operand].strides[d];
      if (rank_ > 0 && stride == strides_[rank_ - 1] * sizes_[rank_ - 1]) {
        sizes_[rank_ - 1] *= loop.sizes[d];
      } else {
        sizes_[rank_] = loop.sizes[d];
        strides_[rank_++] = stride;
      }
    }
  }

  DType dtype() const { return dtype_; }
  int64_t stride() const { return strides_[0]; }
  int64_t repeat_stride() const { return strides_[1]; }
  int64_t axis_stride() const { return axis_stride_; }
  bool is_constant() const { return rank_ == 1 && strides_[0] == 0; }
  // After how many of the loop's elements the values repeat, or 0 if they never do.
  int64_t period() const {
    if (strides_[rank_ - 1] != 0) return 0;
    int64_t period = 1;
    for (int d = 0; d < rank_ - 1; ++d) period *= sizes_[d];
    return period;
  }

  // The run that starts at the loop's flat `index`, at position `axis_index` along a row op's axis.
  Run run_at(int64_t index, int64_t axis_index = 0) const {
    std::array<int64_t, kMaxLoopRank> position = {};
    int64_t offset = axis_index * axis_stride_;
    for (int d = 0; d < rank_; ++d) {
      const int64_t outer = d + 1 < rank_ ? index / sizes_[d] : 0;
      position[d] = index - outer * sizes_[d];
      offset += position[d] * strides_[d];
      index = outer;
    }
    return {data_ + offset * size_of(dtype_), sizes_[0] - position[0],
            rank_ > 1 && position[0] == 0 ? sizes_[1] - position[1] : 1};
  }

  // Splits the `count` elements from `first` on into grids, and calls visit(grid, how many elements
  // came before it, lines, line length) for each.
  template <class Visit>
  void for_each_grid(int64_t first, int count, int64_t axis_index, Visit visit) const {
    for (int done = 0; done < count;) {
      const Run run = run_at(first + done, axis_index);
      const auto length = static_cast<int>(std::min<int64_t>(run.length, count - done));
      const auto lines =
          run.repeats == 1
              ? 1
              : static_cast<int>(std::min<int64_t>(run.repeats, (count - done) / length));
      visit(Grid{run.data, dtype_, repeat_stride(), stride()}, done, lines, length);
      done += lines * length;
    }
  }

 private:
  std::byte* data_ = nullptr;
  DType dtype_ = DType::kF32;
  int rank_ = 0;
  std::array<int64_t, kMaxLoopRank> sizes_ = {};  // innermost first
  std::array<int64_t, kMaxLoopRank> strides_ = {};
  int64_t axis_stride_ = 0;
};

}  // namespace oar::cpu
