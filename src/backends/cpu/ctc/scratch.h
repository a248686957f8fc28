// The memory in which one thread works through a sequence.
//
// It never holds the whole lattice. The forward sweep keeps one frame's cells at the start of each
// *segment* of frames, and the backward sweep computes a segment again from that checkpoint. So the
// size grows with the square root of the number of frames, and usually fits the second-level cache.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/dims.h"

namespace oar::cpu::ctc {

// The doubles in the widest vector. Arrays are padded to whole vectors, and have one more in front.
inline constexpr int kPadding = 8;

// Hands out a block's bytes in order. Without a block it only counts them.
class Arena {
 public:
  explicit Arena(std::byte* block = nullptr) : block_(block) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t start = used_;
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), kPadding * sizeof(double));
    return block_ == nullptr ? nullptr : reinterpret_cast<T*>(block_ + start);
  }

  int64_t used() const { return used_; }

 private:
  std::byte* block_;
  int64_t used_ = 0;
};

// An array of Scaled numbers (formulas/ctc/lattice.inc), which has an element -1.
struct ScaledArray {
  double* mantissas;
  double* exponents;
};

// Several such arrays of one length.
class ScaledTable {
 public:
  ScaledTable(Arena& arena, int64_t arrays, int64_t length)
      : stride_(kPadding + round_up(length, kPadding)),
        data_(arena.take<double>(2 * arrays * stride_)) {}

  ScaledArray operator[](int64_t array) const {
    double* first = data_ + 2 * array * stride_ + kPadding;
    return {first, first + stride_};
  }

 private:
  int64_t stride_;
  double* data_;
};

// One frame's cells. Label -1, and the cells past the last state, are 0.
struct Cells {
  ScaledArray blanks;
  ScaledArray labels;
};

class CellTable {
 public:
  CellTable(Arena& arena, int64_t frames, int64_t labels) : table_(arena, 2 * frames, labels + 1) {}

  Cells operator[](int64_t frame) const { return {table_[2 * frame], table_[2 * frame + 1]}; }

 private:
  ScaledTable table_;
};

// A segment's frame takes up to 1.5 times the memory of a checkpoint, so this length needs least.
inline int64_t segment_length(int64_t frames) {
  return static_cast<int64_t>(std::sqrt(static_cast<double>(frames) / 1.5)) + 1;
}

struct ScratchSizes {
  int64_t frames;
  int64_t labels;
  int64_t own_classes;  // at most
  int64_t segment;      // its length, or 0 if no gradient is wanted
};

struct Scratch {
  Scratch(Arena& arena, const ScratchSizes& sizes)
      : own_classes(arena.take<int64_t>(sizes.labels + 1)),
        places(arena.take<int32_t>(sizes.labels)),
        repeats(arena.take<double>(sizes.labels + 1)),
        per_class(arena.take<double>(sizes.own_classes)),
        sweeping(arena, 1, sizes.labels),
        checkpoints(arena, sizes.segment > 0 ? ceil_div(sizes.frames, sizes.segment) : 0,
                    sizes.labels),
        segment(arena, sizes.segment, sizes.labels),
        offsets(arena.take<double>(std::max<int64_t>(sizes.segment, 1))),
        class_emissions(arena, std::max<int64_t>(sizes.segment, 1), sizes.own_classes),
        label_emissions(arena, 1, sizes.labels + 1) {}

  int64_t* own_classes;  // the blank, and then the distinct labels in rising order
  int32_t* places;       // of each label in `own_classes`
  double* repeats;       // 1 for a label that is the same as the one before it, else 0
  double* per_class;     // a number for each own class
  CellTable sweeping;    // the frame that a sweep has reached
  CellTable checkpoints;
  // These three have an entry for each frame of a segment.
  CellTable segment;
  double* offsets;
  ScaledTable class_emissions;

  ScaledTable label_emissions;  // of one frame
};

}  // namespace oar::cpu::ctc
