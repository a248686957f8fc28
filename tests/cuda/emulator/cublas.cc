#include "backends/cuda/vendor/cublas.h"

#include <bit>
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
      : start_(reinterpret_cast<uintptr_t>(data)),
        pitch_(size_t{1} * leading * size_of(dtype_of(type))),
        line_bytes_(size_t{1} * (operation == kAsIs ? rows : columns) * size_of(dtype_of(type))),
        lines_(operation == kAsIs ? columns : rows),
        row_step_(operation == kAsIs ? 1 : leading),
        column_step_(operation == kAsIs ? leading : 1),
        elements(data, dtype_of(type), span(operation, rows, columns, leading), handle->stream) {}

  size_t index(int row, int column) const { return row * row_step_ + column * column_step_; }
  double at(int row, int column) const { return elements.get(index(row, column)); }

  // Whether they share a byte. As in any blocked factorisation, one may lie in the other's gaps.
  bool overlaps(const Operand& other) const {
    for (size_t i = 0, j = 0; i < lines_ && j < other.lines_;) {
      const uintptr_t own = start_ + i * pitch_;
      const uintptr_t theirs = other.start_ + j * other.pitch_;
      if (own < theirs + other.line_bytes_ && theirs < own + line_bytes_) return true;
      ++(own < theirs ? i : j);
    }
    return false;
  }

 private:
  size_t span(Operation operation, int rows, int columns, int leading) const {
    require(rows > 0 && columns > 0, "an empty product is not to be relied on");
    require(leading >= (operation == kAsIs ? rows : columns), "a leading dimension is too small");
    return index(rows - 1, columns - 1) + 1;
  }

  uintptr_t start_;
  size_t pitch_;
  size_t line_bytes_;
  size_t lines_;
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

// TF32 has the range of float32, and 10 bits after the point.
double rounded_to_tf32(double value) {
  if (!std::isfinite(value)) return value;
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<float>((bits + 0x1000U) & ~0x1FFFU);
}

template <class T>
T plain_sum(const Operand& a, const Operand& b, int i, int j, int k) {
  T sum = 0;
  for (int l = 0; l < k; ++l) sum += static_cast<T>(a.at(i, l)) * static_cast<T>(b.at(l, j));
  return sum;
}

// Tensor cores add several exact products to the sum at a time, and then round towards 0.
template <bool kInTf32>
float tensor_core_sum(const Operand& a, const Operand& b, int i, int j, int k) {
  constexpr int kTermsAtATime = 4;
  const auto factor = [](double value) { return kInTf32 ? rounded_to_tf32(value) : value; };
  float sum = 0;
  for (int first = 0; first < k; first += kTermsAtATime) {
    double exact = sum;
    for (int l = first; l < k && l < first + kTermsAtATime; ++l) {
      exact += factor(a.at(i, l)) * factor(b.at(l, j));
    }
    sum = static_cast<float>(exact);
    if (std::isfinite(sum) && std::abs(sum) > std::abs(exact)) sum = std::nextafter(sum, 0.0F);
  }
  return sum;
}

template <class T>
void multiply(T (*sum)(const Operand&, const Operand&, int, int, int), int m, int n, int k,
              double alpha, const Operand& a, const Operand& b, double beta, Operand& c) {
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < m; ++i) {
      const T earlier = beta == 0 ? 0 : static_cast<T>(beta) * static_cast<T>(c.at(i, j));
      c.elements.set(c.index(i, j), static_cast<T>(alpha) * sum(a, b, i, j, k) + earlier);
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
    const bool in_tf32 = compute == kCompute32FFastTf32;
    require(a_type == b_type && wide == (a_type == kR64F) && (!in_tf32 || a_type == kR32F) &&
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
    require(!out.overlaps(left) && !out.overlaps(right), "the result overlaps a factor");
    const DType type = wide ? DType::kF64 : DType::kF32;
    const double of_product = factor(handle, alpha, type);
    const double of_earlier = factor(handle, beta, type);
    ++oar_emulated_products.calls;
    oar_emulated_products.accumulations += of_earlier != 0 ? 1 : 0;
    oar_emulated_products.terms += int64_t{m} * n * k;
    const bool narrow = size_of(dtype_of(a_type)) == 2;
    oar_emulated_products.narrow_terms += narrow ? int64_t{m} * n * k : 0;
    oar_emulated_products.tf32_terms += in_tf32 ? int64_t{m} * n * k : 0;
    if (wide) return multiply(plain_sum<double>, m, n, k, of_product, left, right, of_earlier, out);
    auto* sum = narrow ? tensor_core_sum<false> : plain_sum<float>;
    if (in_tf32) sum = tensor_core_sum<true>;
    multiply(sum, m, n, k, of_product, left, right, of_earlier, out);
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
