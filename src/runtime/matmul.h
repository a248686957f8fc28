// The matrix product, as a provider on the host offers it to graphs and to the Python binding.
#pragma once

#include <string_view>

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

  // The name of the kernel that multiplies bfloat16 factors as they are, or an empty string if they
  // are widened first. Throws Error if the user has asked for one that cannot run.
  virtual std::string_view bfloat16_kernel() const { return {}; }

  // A product that rounds both factors to bfloat16, if there is such a kernel and y is not float64.
  virtual const Matmul& allowing_bfloat16() const { return *this; }
};

}  // namespace oar
