// The C entry points that are not ops.
#include <oarlock/oarlock.h>

#include "api/status.h"
#include "base/error.h"
#include "platform/thread_pool.h"

const char* oar_version() { return OAR_VERSION_TEXT; }

oar_status oar_set_num_threads(int32_t count) {
  return oar::guarded([&] { oar::set_pool_threads(count); });
}

oar_status oar_get_num_threads(int32_t* count) {
  return oar::guarded([&] {
    if (count == nullptr) {
      oar::fail(OAR_INVALID_ARGUMENT,
                "get_num_threads: count: expected an address, got a null pointer");
    }
    *count = oar::pool_threads();
  });
}
