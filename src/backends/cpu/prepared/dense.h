// The true logits of an output layer, for all of its classes or for a few.
#pragma once

#include <span>

#include "backends/cpu/prepared/kernels.h"

namespace oar::cpu::prepared {

// Writes a dense row of `logits`, in float32 or float64, for each row of `input`.
void score_all(const Kernels&, const oar_executor&, const Layer&, const MatrixView& input,
               const MatrixView& logits);

// One token's float32 logits for these classes, with the very bits that score_all gives them.
void score_some(const Kernels&, const oar_executor&, const Layer&, const MatrixView& token,
                std::span<const int64_t> classes, float* logits);

}  // namespace oar::cpu::prepared
