// The imaginary chip: its memory is the host's, and each stream is a thread.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <vector>

#include "acme.h"

struct acme_buffer {
  std::shared_ptr<std::vector<std::byte>> bytes;
};

namespace acme {

void enqueue(acme_stream* stream, std::function<void()> work);

// Bytes of a buffer, which they keep alive. Throws ACME_OUT_OF_BOUNDS unless it has them all.
std::shared_ptr<std::byte> bytes_of(const acme_buffer& buffer, uint64_t offset, uint64_t count);

// Turns exceptions into statuses.
template <class Body>
acme_status guarded(Body body) noexcept {
  try {
    body();
    return ACME_OK;
  } catch (acme_status status) {
    return status;
  } catch (const std::bad_alloc&) {
    return ACME_NO_MEMORY;
  } catch (...) {
    return ACME_DRIVER_ERROR;
  }
}

}  // namespace acme
