// The one algorithm behind the head's ops.
//
// It gathers the kept tokens into chunks, and takes each chunk through the classes a slab at a
// time. A first pass makes the logits and measures them. If gradients are wanted, a second turns
// the logits into their own gradient and multiplies that out.
#pragma once

#include "backends/cpu/head/objective.h"
#include "runtime/backend.h"

namespace oar::cpu::head {

size_t workspace_bytes(const Arguments& arguments, MakeObjective make, const Engine& engine);

// Throws Error for a label out of range, before it writes anything. It polls the Interrupter
// before each slab.
void run(const KernelCall& call, MakeObjective make, const Engine& engine);

}  // namespace oar::cpu::head
