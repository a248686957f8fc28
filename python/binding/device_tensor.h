// What an oarlock.Array on a device holds.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "runtime/device.h"

namespace oar::python {

// A tensor without gaps, at the start of memory that DLPack capsules may share.
struct DeviceTensor {
  DeviceTensor(const Device& device, DType element, const Dims& sizes, const Dims& steps);

  size_t bytes() const { return shape.product() * size_of(dtype); }

  DType dtype;
  Dims shape;
  Dims strides;
  std::shared_ptr<const Allocation> memory;
};

// Returns an oarlock.Array.
nanobind::object wrap(DeviceTensor tensor);

void bind_device_tensor(nanobind::module_& module);

}  // namespace oar::python
