#include "runtime/packing.h"

#include <cstring>

#include "base/error.h"
#include "runtime/backend.h"

namespace oar {
namespace {

// A broadcast operand is written out in full, or its dimensions would still not merge.
const Dims& packed_shape(const Arguments& arguments, int operand) {
  const bool broadcast = arguments.extent(operand) == Extent::kBroadcast;
  return broadcast ? arguments.primary().shape : arguments[operand].shape;
}

size_t slot_bytes(const Arguments& arguments, int operand) {
  if (!arguments.has(operand)) return 0;
  const int64_t bytes =
      packed_shape(arguments, operand).product() * size_of(arguments[operand].dtype);
  return round_up(std::max<int64_t>(bytes, 1), kWorkspaceAlignment);
}

// Copies dimensions `d` and after. `source` broadcasts to `target`.
template <size_t kBytes>
void copy_from(int d, const Tensor& source, const std::byte* from, const Tensor& target,
               std::byte* to) {
  const int own = d - (target.rank() - source.rank());
  const int64_t from_step = own < 0 ? 0 : source.strides[own] * int64_t{kBytes};
  const int64_t to_step = target.strides[d] * int64_t{kBytes};
  for (int64_t i = 0; i < target.shape[d]; ++i) {
    if (d + 1 == target.rank()) {
      std::memcpy(to + i * to_step, from + i * from_step, kBytes);
    } else {
      copy_from<kBytes>(d + 1, source, from + i * from_step, target, to + i * to_step);
    }
  }
}

void copy(const Tensor& source, const Tensor& target) {
  if (target.size() == 0) return;
  if (target.rank() == 0) {
    std::memcpy(target.data, source.data, size_of(target.dtype));
    return;
  }
  switch (size_of(target.dtype)) {
    case 1: return copy_from<1>(0, source, source.data, target, target.data);
    case 2: return copy_from<2>(0, source, source.data, target, target.data);
    case 4: return copy_from<4>(0, source, source.data, target, target.data);
    default: return copy_from<8>(0, source, source.data, target, target.data);
  }
}

}  // namespace

size_t packed_bytes(const Arguments& arguments) {
  int64_t total = 0;
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (__builtin_add_overflow(total, slot_bytes(arguments, i), &total)) {
      fail(OAR_INVALID_ARGUMENT,
           "workspace: expected a size that fits in 64 bits, got an overflow");
    }
  }
  return total;
}

Arguments packed_arguments(const Arguments& arguments, std::byte* workspace) {
  Arguments packed = arguments;
  packed.in_place = false;
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (!arguments.has(i)) continue;
    Tensor& tensor = packed.tensors[i];
    tensor.data = workspace;
    tensor.shape = packed_shape(arguments, i);
    tensor.strides = dense_strides(tensor.shape);
    if (workspace != nullptr) workspace += slot_bytes(arguments, i);
  }
  return packed;
}

void pack_inputs(const Arguments& original, const Arguments& packed) {
  for (int i = 0; i < original.op.input_count(); ++i) {
    if (original.has(i)) copy(original[i], packed[i]);
  }
}

void unpack_outputs(const Arguments& packed, const Arguments& original) {
  for (int i = original.op.input_count(); i < original.op.operand_count(); ++i) {
    if (original.has(i)) copy(packed[i], original[i]);
  }
}

}  // namespace oar
