#include "backends/cpu/rows/row_order.h"

#include <algorithm>

namespace oar::cpu {

// Where a tile's rows are scattered in the output, it writes a little of many cache lines, which
// other threads are writing too. Gathering them from the input costs far less.
std::optional<Loop> in_order_of_output(const KernelCall& call, int output) {
  // A tile holds so many shorter runs of rows that it can transpose them.
  constexpr int64_t kShortestScatteredRun = 8;
  const Loop& given = *call.loop;
  const int innermost = given.rank - 1;
  const auto& strides = given.operands[output].strides;
  const auto dense = std::find(strides.begin(), strides.begin() + innermost, 1) - strides.begin();
  if (given.shape != LoopShape::kColumns || dense == innermost ||
      std::min(given.sizes[innermost], given.sizes[dense]) < kShortestScatteredRun) {
    return std::nullopt;
  }
  std::optional<Loop> loop = given;
  const auto move_inward = [&](auto& values) {
    std::rotate(values.begin() + dense, values.begin() + dense + 1, values.begin() + given.rank);
  };
  move_inward(loop->sizes);
  for (int i = 0; i < call.arguments.op.operand_count(); ++i) {
    move_inward(loop->operands[i].strides);
  }
  return loop;
}

}  // namespace oar::cpu
