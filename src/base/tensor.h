#pragma once

#include <oarlock/types.h>

#include <cstddef>
#include <string_view>

#include "base/dims.h"
#include "base/dtype.h"

namespace oar {

// DLPack's device types.
enum MemoryType : int32_t {
  kCudaMemory = 2,
  kCudaHostMemory = 3,
  kOpenClMemory = 4,
  kMetalMemory = 8,
  kRocmMemory = 10,
  kRocmHostMemory = 11,
  kCudaManagedMemory = 13,
};

// A checked view: its sizes and offsets are known to fit in 64 bits.
struct Tensor {
  std::byte* data = nullptr;
  oar_device device = {OAR_DEVICE_CPU, 0};
  DType dtype = DType::kF32;
  Dims shape;
  Dims strides;  // in elements; 0 for a dimension of size 1
  // Set for memory that is known by an opaque handle, such as an OpenCL buffer. `data` is then no
  // address, and `data - handle` is the byte offset in the buffer.
  std::byte* handle = nullptr;

  int rank() const { return shape.size(); }
  int64_t size() const { return shape.product(); }

  // The element with this place in row-major order.
  std::byte* element(int64_t flat_index) const;
  Dims position(int64_t flat_index) const;
};

// Checks a caller's descriptor and fills `tensor`. `name` is the argument's, for messages.
void import_tensor(const oar_tensor& source, std::string_view name, Tensor& tensor);

// Whether the `data` of a tensor in such memory is an address, or else an opaque handle.
bool has_addresses(oar_device memory);

// The descriptor that a plug-in gets. It points into `tensor`.
oar_tensor export_tensor(const Tensor& tensor);

// Row-major strides without gaps.
Dims dense_strides(const Dims& shape);

}  // namespace oar
