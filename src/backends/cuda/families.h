// Each family of ops adds its kernels to the default provider.
#pragma once

#include "backends/cuda/call.h"

namespace oar::cuda {

void add_head(Kernels& kernels);

}  // namespace oar::cuda
