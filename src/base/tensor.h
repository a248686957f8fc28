#pragma once

#include <oarlock/types.h>

#include <cstddef>
#include <string_view>

#include "base/dims.h"
#include "base/dtype.h"

namespace oar {

// A checked view: its sizes and offsets are known to fit in 64 bits.
struct Tensor {
  std::byte* data = nullptr;
  oar_device device = {OAR_DEVICE_CPU, 0};
  DType dtype = DType::kF32;
  Dims shape;
  Dims strides;  // in elements; 0 for a dimension of size 1

  int rank() const { return shape.size(); }
  int64_t size() const { return shape.product(); }

  // The element with this place in row-major order.
  std::byte* element(int64_t flat_index) const;
  Dims position(int64_t flat_index) const;
};

// Checks a caller's descriptor and fills `tensor`. `name` is the argument's, for messages.
void import_tensor(const oar_tensor& source, std::string_view name, Tensor& tensor);

// Row-major strides without gaps.
Dims dense_strides(const Dims& shape);

}  // namespace oar
