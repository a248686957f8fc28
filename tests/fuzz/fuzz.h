// Turns arbitrary bytes into calls of the C API, sound or not, and checks what the API promises of
// any call. The sanitizers judge the rest.
#pragma once

#include <oarlock/types.h>

#include <stdexcept>

#include "choices.h"

namespace oar::fuzz {

struct BrokenPromise : std::logic_error {
  using logic_error::logic_error;
};

// These return the status of their last call, and throw BrokenPromise. They return OAR_OK only if
// kernels have run.
oar_status call_an_op(Choices& choices);
oar_status build_and_run_a_graph(Choices& choices);

// No call may end in an internal error, or fail without a message.
oar_status checked(oar_status status);

}  // namespace oar::fuzz
