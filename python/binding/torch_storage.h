// Puts a PyTorch storage on a buffer of the cache, and leaves it an ordinary storage.
#pragma once

#include <cstddef>

namespace oar::python {

// `storage` is a c10::StorageImpl whose memory is `bytes` bytes at `data`. The contents are lost.
// Returns false, having done nothing, if the storage must keep its memory or the cache has none.
//
// This relies on the private layout of that class. `storage_address` in oarlock/_frameworks.py
// gives out a storage only for releases in which the layout is known.
bool move_storage_to_cache(void* storage, std::byte* data, size_t bytes);

}  // namespace oar::python
