// Matrix products, by cuBLAS.
#pragma once

#include <mutex>

#include "backends/cuda/head/matrix.h"
#include "backends/cuda/runtime/call.h"
#include "backends/cuda/vendor/cublas.h"

namespace oar::cuda::head {

// Whether cuBLAS can use a matrix, and any part of it, where it lies.
bool suits_cublas(const Matrix& matrix);

// A product's alpha and beta in device memory, for when a kernel computes alpha.
struct Factors {
  float alpha;
  float zero;
  float one;
};

// Holds the device's handle, set to the call's stream and to `workspace`, for as long as it lasts.
class Products {
 public:
  Products(const Call& call, void* workspace, size_t bytes);

  // Sets c to a b, or adds that to it. The sums are in float32, or float64 for float64. a and b
  // have one dtype, and c has that or the sums'. None is empty. If the call allows it, float32
  // factors are rounded to TF32.
  void multiply(const Matrix& a, const Matrix& b, const Matrix& c, bool adds,
                const Factors* factors = nullptr) const;

  bool allows_tf32() const { return allows_tf32_; }

 private:
  cublas::ComputeType compute_type(DType factors) const;

  bool allows_tf32_;
  cublas::Handle handle_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace oar::cuda::head
