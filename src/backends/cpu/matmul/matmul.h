#pragma once

#include <memory>

#include "backends/cpu/matmul/kernels.h"

namespace oar::cpu::matmul {

// The product of whole tensors, built on these kernels.
std::shared_ptr<const Matmul> make_matmul(const Kernels& kernels);

}  // namespace oar::cpu::matmul
