// Runs Python's signal handlers during a long call, so that Ctrl-C stops it.
#pragma once

#include <algorithm>
#include <memory>

#include "base/dims.h"
#include "runtime/interrupter.h"

namespace oar::python {

// Whether a head takes long enough, a millisecond or so, for watching to cost nothing beside it.
inline bool is_long_head(const Dims& input, int64_t classes) {
  auto terms = static_cast<double>(classes);
  for (const int64_t size : input) terms *= static_cast<double>(std::max<int64_t>(size, 1));
  return terms >= 0x1p25;
}

// Null on a thread that runs no handlers. Make it and destroy it with the GIL.
std::unique_ptr<Interrupter> watch_signals();

}  // namespace oar::python
