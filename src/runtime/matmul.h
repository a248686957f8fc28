// The matrix product, as a provider on the host offers it to graphs and to the Python binding.
#pragma once

#include "base/tensor.h"

namespace oar {

// Whether a product replaces what its result holds, or is added to it.
enum class Store : bool { kOverwrite, kAdd };

// y[..., n] = a[..., k] b[k, n]. The tensors have any float types and strides, and y overlaps
// neither factor. The sums are in y's compute type or wider. Neither function allocates.
class Matmul {
 public:
  virtual ~Matmul() = default;

  virtual size_t workspace_bytes(const Tensor& a, const Tensor& b, const Tensor& y) const = 0;

  // `workspace` is aligned to kWorkspaceAlignment. For kAdd, y must have dense rows of float32 or
  // float64.
  virtual void multiply(const oar_executor&, const Tensor& a, const Tensor& b, const Tensor& y,
                        Store, std::byte* workspace) const = 0;
};

}  // namespace oar
