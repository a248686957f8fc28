#include "backends/cuda/head/products.h"

#include <array>

namespace oar::cuda::head {
namespace {

const cublas::Api& api() {
  static const cublas::Api loaded;
  return loaded;
}

template <class Function, class... Arguments>
void checked(const Function& function, Arguments... arguments) {
  const cublas::Status status = function.call(arguments...);
  if (status == cublas::kSuccess) return;
  throw Error(status == cublas::kAllocFailed ? OAR_OUT_OF_MEMORY : OAR_DEVICE_ERROR,
              std::string(function.name) + " failed: " + api().describe.call(status));
}

// Handles are never destroyed, because at exit the driver may have shut down already.
struct Shared {
  std::mutex mutex;
  cublas::Handle handle = nullptr;
};

cublas::Handle new_handle() {
  const SetupScope setup;
  cublas::Handle handle = nullptr;
  checked(api().create, &handle);
  // Without this, cuBLAS may add the parts of a split sum in 16 bits.
  checked(api().set_math_mode, handle, cublas::kDisallowReducedPrecisionReduction);
  return handle;
}

// The step from row to row, or 0 if the matrix is not rows of adjacent elements.
int leading_dimension(const Matrix& matrix) {
  if (matrix.columns > 1 && matrix.column_stride != 1) return 0;
  const int64_t least = greater<int64_t>(matrix.columns, 1);
  const bool valid = matrix.row_stride >= least && matrix.row_stride <= INT32_MAX;
  return static_cast<int>(valid ? matrix.row_stride : (matrix.rows > 1 ? 0 : least));
}

cublas::DataType type_of(const Matrix& matrix) {
  constexpr std::array kTypes = {cublas::kR64F, cublas::kR32F, cublas::kR16F, cublas::kR16BF};
  return kTypes.at(static_cast<size_t>(matrix.dtype));
}

// cuBLAS is column-major, so it sees a row-major matrix as its transpose.
struct Operand {
  explicit Operand(const Matrix& matrix) : leading(leading_dimension(matrix)) {
    if (leading != 0) return;
    operation = cublas::kTransposed;
    leading = leading_dimension(matrix.transposed());
  }

  cublas::Operation operation = cublas::kAsIs;
  int leading;
};

}  // namespace

bool suits_cublas(const Matrix& matrix) {
  return matrix.is_aligned() && Operand(matrix).leading != 0;
}

Products::Products(const Call& call, void* workspace, size_t bytes)
    : allows_tf32_((call.raw.flags & OAR_ALLOW_TF32) != 0) {
  static std::array<Shared, kMaxDevices> devices;
  Shared& shared = devices.at(call.raw.device_id);
  lock_ = std::unique_lock(shared.mutex);
  if (shared.handle == nullptr) shared.handle = new_handle();
  handle_ = shared.handle;
  // The stream must be set first, because setting it resets the workspace to cuBLAS's own.
  checked(api().set_stream, handle_, call.stream());
  checked(api().set_workspace, handle_, workspace, bytes);
}

cublas::ComputeType Products::compute_type(DType factors) const {
  if (factors == DType::kF64) return cublas::kCompute64F;
  return allows_tf32_ && factors == DType::kF32 ? cublas::kCompute32FFastTf32 : cublas::kCompute32F;
}

void Products::multiply(const Matrix& a, const Matrix& b, const Matrix& c, bool adds,
                        const Factors* factors) const {
  if (leading_dimension(c) == 0) {
    return multiply(b.transposed(), a.transposed(), c.transposed(), adds, factors);
  }
  static constexpr std::array<float, 2> kFloats = {0, 1};
  static constexpr std::array<double, 2> kDoubles = {0, 1};
  const bool wide = a.dtype == DType::kF64;
  const auto on_host = [&](bool one) -> const void* {
    return wide ? static_cast<const void*>(&kDoubles[one]) : &kFloats[one];
  };
  const void* alpha = factors != nullptr ? &factors->alpha : on_host(true);
  const void* beta = factors != nullptr ? (adds ? &factors->one : &factors->zero) : on_host(adds);
  checked(api().set_pointer_mode, handle_,
          factors != nullptr ? cublas::kOnDevice : cublas::kOnHost);
  // The transpose of c is that of b times that of a.
  const Operand left(b);
  const Operand right(a);
  checked(api().gemm, handle_, left.operation, right.operation, static_cast<int>(c.columns),
          static_cast<int>(c.rows), static_cast<int>(a.columns), alpha, b.data, type_of(b),
          left.leading, a.data, type_of(a), right.leading, beta, c.data, type_of(c),
          leading_dimension(c), compute_type(a.dtype), cublas::kDefaultAlgorithm);
}

}  // namespace oar::cuda::head
