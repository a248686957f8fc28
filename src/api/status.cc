#include "api/status.h"

#include <oarlock/oarlock.h>

#include <array>
#include <cstdio>
#include <new>

#include "base/error.h"

namespace oar {
namespace {

// Of fixed size, so that reporting a failed allocation needs none.
thread_local std::array<char, 1024> last_error = {};

oar_status report(oar_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

}  // namespace

oar_status status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(OAR_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(OAR_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(OAR_INTERNAL_ERROR, "an exception of unknown type");
  }
}

}  // namespace oar

const char* oar_last_error() { return oar::last_error.data(); }
