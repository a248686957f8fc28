#pragma once

#include "base/tensor.h"

namespace oar {

// The same memory seen in a shape that it broadcasts to.
Tensor broadcast_to(const Tensor& tensor, const Dims& shape);

// Between tensors of one shape and dtype.
void copy_on_host(const Tensor& source, const Tensor& target);

}  // namespace oar
