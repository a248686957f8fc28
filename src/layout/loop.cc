#include "layout/loop.h"

#include <cstdlib>
#include <utility>

namespace oar {
namespace {

// The operand's stride along dimension `d` of a primary operand with `rank` dimensions.
int64_t stride_along(const AlignedTensor& operand, int d, int rank, int axis) {
  if (operand.tensor == nullptr) return 0;
  const Dims& strides = operand.tensor->strides;
  const int row_dim = d > axis ? d - 1 : d;
  switch (operand.alignment) {
    case Alignment::kElements: {
      const int own = d - (rank - strides.size());
      return own >= 0 && own < strides.size() ? strides[own] : 0;
    }
    case Alignment::kRows: return d == axis ? 0 : strides[strides.size() == rank ? d : row_dim];
    case Alignment::kRowStats: return strides[d == axis ? 0 : row_dim + 1];
    case Alignment::kClasses: return d == axis ? strides[0] : 0;
    case Alignment::kScalar: break;
  }
  return 0;
}

// The dimensions to loop over, from the largest stride to the smallest. A stride of 0 says nothing
// of the order, so a broadcast dimension keeps its place, as it does in a newly made result.
Dims loop_order(const Tensor& primary, int axis) {
  const auto distance = [&](int64_t d) { return std::abs(primary.strides[static_cast<int>(d)]); };
  Dims order;
  for (int d = 0; d < primary.rank(); ++d) {
    if (d == axis || primary.shape[d] == 1) continue;
    order.push_back(d);
    if (distance(d) == 0) continue;
    for (int at = order.size() - 1, before = at - 1; before >= 0; --before) {
      if (distance(order[before]) == 0) continue;
      if (distance(order[before]) >= distance(d)) break;
      std::swap(order[before], order[std::exchange(at, before)]);
    }
  }
  return order;
}

}  // namespace

bool plan_loop(const Tensor& primary, std::optional<int> axis,
               std::span<const AlignedTensor> operands, Loop& loop) {
  const int rank = primary.rank();
  const int reduced = axis.value_or(-1);
  loop.axis_size = axis && rank > 0 ? primary.shape[reduced] : 1;
  // Only the axis decides the loop's shape, so that a row gets the same kernel, and the same bits,
  // whatever else is in the batch.
  loop.shape = !axis                                                  ? LoopShape::kMap
               : loop.axis_size <= 1 || primary.strides[reduced] == 1 ? LoopShape::kRows
                                                                      : LoopShape::kColumns;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor* tensor = operands[i].tensor;
    loop.operands[i] =
        tensor == nullptr ? Loop::Operand{} : Loop::Operand{tensor->data, tensor->dtype, {}, 0};
    if (axis) loop.operands[i].axis_stride = stride_along(operands[i], reduced, rank, reduced);
  }

  loop.rank = 0;
  loop.count = 1;
  for (const int64_t next : loop_order(primary, reduced)) {
    const int d = static_cast<int>(next);
    const int64_t size = primary.shape[d];
    bool merges = loop.rank > 0;
    for (size_t i = 0; merges && i < operands.size(); ++i) {
      merges = loop.operands[i].strides[loop.rank - 1] ==
               size * stride_along(operands[i], d, rank, reduced);
    }
    if (!merges) {
      if (loop.rank == kMaxLoopRank) return false;
      loop.sizes[loop.rank++] = 1;
    }
    loop.sizes[loop.rank - 1] *= size;
    loop.count *= size;
    for (size_t i = 0; i < operands.size(); ++i) {
      loop.operands[i].strides[loop.rank - 1] = stride_along(operands[i], d, rank, reduced);
    }
  }
  if (loop.rank == 0) loop.sizes[loop.rank++] = 1;
  return true;
}

}  // namespace oar
