#include "base/tensor.h"

#include <cstdlib>

#include "base/error.h"

namespace oar {
namespace {

// Far beyond any address space, yet small enough that sums of a few such spans cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 59;

bool within_limit(int64_t a, int64_t b, int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kMaxBytes && product >= -kMaxBytes;
}

void import_shape(const oar_tensor& source, std::string_view name, Tensor& tensor) {
  if (source.ndim < 0 || source.ndim > kMaxRank) {
    fail(OAR_INVALID_ARGUMENT, name, ": expected 0 to ", kMaxRank, " dimensions, got ",
         source.ndim);
  }
  if (source.ndim > 0 && source.shape == nullptr) {
    fail(OAR_INVALID_ARGUMENT, name, ": expected ", source.ndim, " sizes, got a null shape");
  }
  tensor.shape.assign(source.shape, source.ndim);
  // Sizes of 0 are skipped: kernels still count an empty tensor's rows, so those must not overflow.
  int64_t bytes = size_of(tensor.dtype);
  for (const int64_t size : tensor.shape) {
    if (size < 0) {
      fail(OAR_INVALID_ARGUMENT, name, ": expected sizes of 0 or more, got ", tensor.shape);
    }
    if (size > 0 && !within_limit(bytes, size, bytes)) {
      fail(OAR_INVALID_ARGUMENT, name, ": expected at most 2^59 bytes, got shape ", tensor.shape,
           ", whose size overflows");
    }
  }
}

void import_strides(const oar_tensor& source, std::string_view name, Tensor& tensor) {
  if (source.strides == nullptr || tensor.size() == 0) {
    tensor.strides = dense_strides(tensor.shape);
    return;
  }
  tensor.strides.assign(source.strides, source.ndim);
  int64_t span = 0;
  for (int d = 0; d < tensor.rank(); ++d) {
    if (tensor.shape[d] == 1) tensor.strides[d] = 0;
    int64_t reach = 0;
    const bool fits =
        within_limit(tensor.strides[d], (tensor.shape[d] - 1) * size_of(tensor.dtype), reach);
    if (fits) span += std::abs(reach);
    if (!fits || span > kMaxBytes) {
      fail(OAR_INVALID_ARGUMENT, name, ": expected a span of at most 2^59 bytes, got shape ",
           tensor.shape, " with strides ", Dims(source.strides, source.ndim), ", which overflows");
    }
  }
}

void import_address(const oar_tensor& source, std::string_view name, Tensor& tensor) {
  tensor.data = tensor.handle = nullptr;
  if (tensor.size() == 0) return;
  if (source.data == nullptr) {
    fail(OAR_INVALID_ARGUMENT, name, ": expected data for shape ", tensor.shape,
         ", got a null pointer");
  }
  if (source.byte_offset > kMaxBytes) {
    fail(OAR_INVALID_ARGUMENT, name, ": expected a byte offset of at most 2^59, got ",
         source.byte_offset);
  }
  tensor.data = static_cast<std::byte*>(source.data) + source.byte_offset;
  if (!has_addresses(source.device)) tensor.handle = static_cast<std::byte*>(source.data);
}

}  // namespace

Dims Tensor::position(int64_t flat_index) const {
  Dims index = shape;
  for (int d = rank() - 1; d >= 0; --d) {
    index[d] = flat_index % shape[d];
    flat_index /= shape[d];
  }
  return index;
}

std::byte* Tensor::element(int64_t flat_index) const {
  int64_t offset = 0;
  for (int d = rank() - 1; d > 0; --d) {
    offset += flat_index % shape[d] * strides[d];
    flat_index /= shape[d];
  }
  // The first dimension needs no division, which is slow enough to show in loops over labels.
  if (rank() > 0) offset += flat_index * strides[0];
  return data + offset * size_of(dtype);
}

void import_tensor(const oar_tensor& source, std::string_view name, Tensor& tensor) {
  const std::optional<DType> dtype = from_dlpack(source.dtype);
  if (!dtype) {
    fail(OAR_INVALID_DTYPE, name,
         ": expected float64, float32, float16 or bfloat16 (for labels int64, int32 or uint8; for "
         "masks bool), got ",
         name_of(source.dtype));
  }
  tensor.dtype = *dtype;
  tensor.device = source.device;
  import_shape(source, name, tensor);
  import_strides(source, name, tensor);
  import_address(source, name, tensor);
}

bool has_addresses(oar_device memory) {
  constexpr int32_t kOneApiMemory = 14;
  switch (memory.type) {
    case OAR_DEVICE_CPU:
    case kCudaMemory:
    case kCudaHostMemory:
    case kCudaManagedMemory:
    case kRocmMemory:
    case kRocmHostMemory:
    case kOneApiMemory: return true;
    default: return false;
  }
}

oar_tensor export_tensor(const Tensor& tensor) {
  std::byte* start = tensor.handle != nullptr ? tensor.handle : tensor.data;
  return {start,
          tensor.device,
          tensor.rank(),
          to_dlpack(tensor.dtype),
          tensor.shape.data(),
          tensor.strides.data(),
          static_cast<uint64_t>(tensor.data - start)};
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    strides[d] = shape[d] == 1 ? 0 : stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

}  // namespace oar
