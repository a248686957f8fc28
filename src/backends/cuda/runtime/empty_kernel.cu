#include <cuda_runtime.h>

#include "backends/cuda/runtime/device_code.h"

namespace oar::cuda {
namespace {

__global__ void do_nothing() {}

}  // namespace

const void* empty_kernel() { return reinterpret_cast<const void*>(do_nothing); }

}  // namespace oar::cuda
