#include "backends/cuda/runtime/device_code.h"

namespace oar::cuda {

BuiltCode built_code() { return {{OAR_CUDA_MACHINE_CODE}, {OAR_CUDA_PTX}}; }

}  // namespace oar::cuda
