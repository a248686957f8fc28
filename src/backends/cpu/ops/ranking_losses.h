#pragma once

#include "backends/cpu/simd/targets.h"

namespace oar::cpu {

extern const KernelFamily kEmbeddingLosses;
extern const KernelFamily kMultilabelMargin;

}  // namespace oar::cpu
