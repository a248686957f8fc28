#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/tensor.h"

namespace oar {

inline constexpr int kMaxOperands = 16;
inline constexpr int kMaxLoopRank = 4;

enum class LoopShape : uint8_t {
  kMap,      // pointwise
  kRows,     // one reduced axis, with stride 1 in the primary operand
  kColumns,  // one reduced axis, with any other stride
  kStrided,  // no plan: the kernel indexes the tensors itself
};

// How an operand's dimensions line up with those of the op's primary operand.
enum class Alignment : uint8_t {
  kElements,  // its trailing dimensions, by NumPy's broadcasting rule
  kRows,      // all but the axis, which it lacks or has with size 1
  kRowStats,  // a leading dimension that selects the statistic, then all but the axis
  kClasses,   // the axis alone
  kScalar,
};

struct AlignedTensor {
  const Tensor* tensor;  // null if the operand is absent
  Alignment alignment;
};

// An op's iteration space, merged into few dimensions. Each point of it is an element (kMap) or a
// row of `axis_size` elements.
struct Loop {
  struct Operand {
    std::byte* data;
    DType dtype;
    std::array<int64_t, kMaxLoopRank> strides;  // in elements
    int64_t axis_stride;                        // for row statistics: from one to the next
  };

  LoopShape shape;
  int rank;                                 // at least 1
  std::array<int64_t, kMaxLoopRank> sizes;  // outermost first
  int64_t count;                            // their product
  int64_t axis_size;                        // 1 for kMap
  std::array<Operand, kMaxOperands> operands;
};

// Orders the dimensions as the primary operand lies in memory, and merges those that are adjacent
// in every operand. Returns false if more than kMaxLoopRank remain: the operands then need packing.
[[nodiscard]] bool plan_loop(const Tensor& primary, std::optional<int> axis,
                             std::span<const AlignedTensor> operands, Loop& loop);

}  // namespace oar
