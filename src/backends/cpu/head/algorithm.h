// The one algorithm behind the head's ops.
//
// It gathers the tokens that are not ignored into chunks, and computes each chunk's logits for one
// slab (a range of classes) at a time. The first pass computes the logits and their softmax
// statistics. If gradients are wanted, a second pass overwrites the logits with their gradient, and
// multiplies that by the weight and by the input.
#pragma once

#include "backends/cpu/head/objective.h"
#include "runtime/backend.h"

namespace oar::cpu::head {

// Throws Error for a label out of range, before it writes anything. It polls the Interrupter
// before each slab.
void run(const KernelCall& call, Objective& objective, const Engine& engine);

}  // namespace oar::cpu::head
