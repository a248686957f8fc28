#pragma once

#include <oarlock/types.h>

namespace oar {

// Call this in a catch block: it keeps the exception's message for oar_last_error().
oar_status status_of_current_exception() noexcept;

// No exception may cross the C API.
template <class Body>
oar_status guarded(Body body) noexcept {
  try {
    body();
    return OAR_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

}  // namespace oar
