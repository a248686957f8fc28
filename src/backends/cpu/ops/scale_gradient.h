#pragma once

#include "backends/cpu/simd/targets.h"

namespace oar::cpu {

extern const KernelFamily kScaleGradient;

}  // namespace oar::cpu
