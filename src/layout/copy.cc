#include "layout/copy.h"

#include <cstring>

namespace oar {
namespace {

// Copies dimensions `d` and after.
template <size_t kBytes>
void copy_from(int d, const Tensor& source, const std::byte* from, const Tensor& target,
               std::byte* to) {
  const int64_t from_step = source.strides[d] * int64_t{kBytes};
  const int64_t to_step = target.strides[d] * int64_t{kBytes};
  for (int64_t i = 0; i < target.shape[d]; ++i) {
    if (d + 1 == target.rank()) {
      std::memcpy(to + i * to_step, from + i * from_step, kBytes);
    } else {
      copy_from<kBytes>(d + 1, source, from + i * from_step, target, to + i * to_step);
    }
  }
}

}  // namespace

Tensor broadcast_to(const Tensor& tensor, const Dims& shape) {
  Tensor expanded = tensor;
  expanded.shape = expanded.strides = shape;
  const int missing = shape.size() - tensor.rank();
  for (int d = 0; d < shape.size(); ++d) {
    expanded.strides[d] = d < missing ? 0 : tensor.strides[d - missing];
  }
  return expanded;
}

void copy_on_host(const Tensor& source, const Tensor& target) {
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

}  // namespace oar
