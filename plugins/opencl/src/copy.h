#pragma once

#include "device.h"

namespace oar::opencl {

// Queues a copy between two tensors of one shape and dtype.
void copy_tensor(const Queue& queue, const oar_tensor& from, const oar_tensor& to);

}  // namespace oar::opencl
