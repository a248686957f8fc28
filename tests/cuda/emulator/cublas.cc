#include "backends/cuda/vendor/cublas.h"

#include <cmath>

#include "product_counts.h"
#include "vendor.h"

ProductCounts oar_emulated_products = {};

struct cublasContext {
  int device = emulator::current_device();
  int math = 0;
  oar::cuda::cublas::PointerMode pointer_mode = oar::cuda::cublas::kOnHost;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

namespace emulator {
namespace {

using namespace oar::cuda::cublas;
using oar::cuda::DType;

DType dtype_of(DataType type) {
  switch (type) {
    case kR64F: return DType::kF64;
    case kR32F: return DType::kF32;
    case kR16F: return DType::kF16;
    case kR16BF: return DType::kBF16;
  }
  throw std::invalid_argument("no such data type");
}

// A matrix that is stored by columns, and then perhaps transposed to `rows` by `columns`.
class Operand {
 public:
  Operand(Handle handle, Operation operation, int rows, int columns, const void* data,
          DataType type, int leading)
      : row_step_(operation == kAsIs ? 1 : leading),
        column_step_(operation == kAsIs ? leading : 1),
        elements(data, dtype_of(type), span(operation, rows, columns, leading), handle->stream) {}

  size_t index(int row, int column) const { return row * row_step_ + column * column_step_; }
  double at(int row, int column) const { return elements.get(index(row, column)); }

 private:
  size_t span(Operation operation, int rows, int columns, int leading) const {
    require(rows > 0 && columns > 0, "an empty product is not to be relied on");
    require(leading >= (operation == kAsIs ? rows : columns), "a leading dimension is too small");
    return index(rows - 1, columns - 1) + 1;
  }

  size_t row_step_;
  size_t column_step_;

 public:
  Elements elements;
};

double factor(Handle handle, const void* address, DType dtype) {
  if (handle->pointer_mode == kOnDevice) return Elements(address, dtype, 1, handle->stream).get(0);
  char byte = 0;
  require(cudaMemcpyAsync(&byte, address, 1, cudaMemcpyDeviceToHost, handle->stream) != cudaSuccess,
          "in the host's pointer mode, a factor must be on the host");
  return dtype == DType::kF64 ? *static_cast<const double*>(address)
                              : *static_cast<const float*>(address);
}

template <class T>
void multiply(int m, int n, int k, T alpha, const Operand& a, const Operand& b, T beta,
              Operand& c) {
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < m; ++i) {
      T sum = 0;
      for (int l = 0; l < k; ++l) sum += static_cast<T>(a.at(i, l)) * static_cast<T>(b.at(l, j));
      const T earlier = beta == 0 ? 0 : beta * static_cast<T>(c.at(i, j));
      c.elements.set(c.index(i, j), alpha * sum + earlier);
    }
  }
  c.elements.write_back();
}

Status gemm(Handle handle, Operation op_a, Operation op_b, int m, int n, int k, const void* alpha,
            const void* a, DataType a_type, int lda, const void* b, DataType b_type, int ldb,
            const void* beta, void* c, DataType c_type, int ldc, ComputeType compute,
            Algorithm algorithm) {
  return checking<Status>([&] {
    require(handle->device == current_device(), "the handle is another device's");
    require(algorithm == kDefaultAlgorithm, "no such algorithm");
    const bool wide = compute == kCompute64F;
    require(a_type == b_type && wide == (a_type == kR64F) &&
                (c_type == a_type || (!wide && c_type == kR32F)),
            "the manual's table has no such combination of types");
    require(size_of(dtype_of(c_type)) > 2 || handle->math == kDisallowReducedPrecisionReduction,
            "this sum might be finished in 16 bits");
    require(handle->workspace_bytes >= kLeastWorkspaceBytes,
            "without a workspace of 16 KiB, cuBLAS may allocate or fail");
    OAR_CUDA(cudaMemsetAsync, handle->workspace, 0xff, handle->workspace_bytes, handle->stream);

    const Operand left(handle, op_a, m, k, a, a_type, lda);
    const Operand right(handle, op_b, k, n, b, b_type, ldb);
    Operand out(handle, kAsIs, m, n, c, c_type, ldc);
    require(!out.elements.overlaps(left.elements) && !out.elements.overlaps(right.elements),
            "the result overlaps a factor");
    const DType type = wide ? DType::kF64 : DType::kF32;
    const double of_product = factor(handle, alpha, type);
    const double of_earlier = factor(handle, beta, type);
    ++oar_emulated_products.calls;
    oar_emulated_products.accumulations += of_earlier != 0 ? 1 : 0;
    oar_emulated_products.terms += int64_t{m} * n * k;
    oar_emulated_products.narrow_terms += size_of(dtype_of(a_type)) == 2 ? int64_t{m} * n * k : 0;
    if (wide) return multiply<double>(m, n, k, of_product, left, right, of_earlier, out);
    multiply(m, n, k, static_cast<float>(of_product), left, right, static_cast<float>(of_earlier),
             out);
  });
}

const char* describe(Status /*status*/) { return last_refusal(); }

Status create(Handle* handle) {
  *handle = new cublasContext;
  return kSuccess;
}

Status set_math_mode(Handle handle, Math math) {
  handle->math = math;
  return kSuccess;
}

Status set_pointer_mode(Handle handle, PointerMode mode) {
  handle->pointer_mode = mode;
  return kSuccess;
}

Status set_stream(Handle handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->workspace = nullptr;
  handle->workspace_bytes = 0;
  return kSuccess;
}

Status set_workspace(Handle handle, void* workspace, size_t bytes) {
  return checking<Status>([&] {
    require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0, "the workspace must be aligned");
    handle->workspace = workspace;
    handle->workspace_bytes = bytes;
  });
}

}  // namespace

Symbols cublas_symbols() {
  return {{"cublasGetStatusString", reinterpret_cast<void*>(describe)},
          {"cublasCreate_v2", reinterpret_cast<void*>(create)},
          {"cublasSetMathMode", reinterpret_cast<void*>(set_math_mode)},
          {"cublasSetPointerMode_v2", reinterpret_cast<void*>(set_pointer_mode)},
          {"cublasSetStream_v2", reinterpret_cast<void*>(set_stream)},
          {"cublasSetWorkspace_v2", reinterpret_cast<void*>(set_workspace)},
          {"cublasGemmEx", reinterpret_cast<void*>(gemm)}};
}

}  // namespace emulator
