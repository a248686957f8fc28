// Kernels for the glue of a graph: the casts, arithmetic and sums that lie between its declared
// ops.
#pragma once

#include <span>

#include "base/tensor.h"

namespace oar {

enum class Arithmetic : uint8_t { kAdd, kSubtract, kMultiply, kDivide };

// Tensors have any strides, and a result overlaps no input. Arithmetic is in the result's compute
// type or wider. None of these allocates.
class Glue {
 public:
  virtual ~Glue() = default;

  // The shapes are equal. `to` has a float type, or that of `from`.
  virtual void copy(const oar_executor&, const Tensor& from, const Tensor& to) const = 0;

  // The shapes are equal.
  virtual void combine(const oar_executor&, Arithmetic, const Tensor& a, const Tensor& b,
                       const Tensor& y) const = 0;

  // Sums over the sorted `axes`, and divides. `y` has the shape of x, and stride 0 on those axes.
  virtual void sum(const oar_executor&, const Tensor& x, std::span<const int64_t> axes,
                   double divisor, const Tensor& y) const = 0;
};

}  // namespace oar
