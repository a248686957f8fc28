// Runs Python's signal handlers during a long call, so that Ctrl-C stops it.
#pragma once

#include <memory>

#include "base/dims.h"
#include "runtime/interrupter.h"

namespace oar::python {

// Whether a head takes long enough, a millisecond or so, for watching to cost nothing beside it.
bool is_long_head(const Dims& input, int64_t classes);

// Null on a thread that runs no handlers. Make it and destroy it with the GIL.
std::unique_ptr<Interrupter> watch_signals();

}  // namespace oar::python
