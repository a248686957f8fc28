#pragma once

#include <memory>

#include "backends/cpu/matmul/kernels.h"
#include "runtime/glue.h"

namespace oar::cpu {

std::shared_ptr<const Glue> make_glue(const matmul::Kernels& kernels);

}  // namespace oar::cpu
