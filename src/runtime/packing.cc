#include "runtime/packing.h"

#include "base/error.h"
#include "runtime/backend.h"

namespace oar {
namespace {

// A broadcast input is written out in full, or its dimensions would still not merge.
const Dims& packed_shape(const Arguments& arguments, int operand) {
  const bool broadcast =
      arguments.extent(operand) == Extent::kBroadcast && operand < arguments.op.input_count();
  return broadcast ? arguments.primary().shape : arguments[operand].shape;
}

size_t slot_bytes(const Arguments& arguments, int operand) {
  if (!arguments.has(operand)) return 0;
  const int64_t bytes =
      packed_shape(arguments, operand).product() * size_of(arguments[operand].dtype);
  return round_up(std::max<int64_t>(bytes, 1), kWorkspaceAlignment);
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
  std::byte* next = workspace;
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (!arguments.has(i)) continue;
    Tensor& tensor = packed.tensors[i];
    tensor.data = next;
    tensor.handle = has_addresses(tensor.device) ? nullptr : workspace;
    tensor.shape = packed_shape(arguments, i);
    tensor.strides = dense_strides(tensor.shape);
    packed.describe(i, tensor.dtype, tensor.rank());
    if (next != nullptr) next += slot_bytes(arguments, i);
  }
  return packed;
}

void pack_inputs(const Device& device, void* stream, const Arguments& original,
                 const Arguments& packed) {
  for (int i = 0; i < original.op.input_count(); ++i) {
    if (original.has(i)) device.copy(stream, original[i], packed[i]);
  }
}

void unpack_outputs(const Device& device, void* stream, const Arguments& packed,
                    const Arguments& original) {
  for (int i = original.op.input_count(); i < original.op.operand_count(); ++i) {
    if (original.has(i)) device.copy(stream, packed[i], original[i]);
  }
}

}  // namespace oar
