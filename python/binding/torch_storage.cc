#include "binding/torch_storage.h"

#include <cstdint>
#include <cstring>

#include "platform/buffer_cache.h"

namespace oar::python {
namespace {

// The first members of c10::StorageImpl. A storage made by DLPack or `from_blob` can never be
// resized, and `StorageImpl::set_data_ptr` is inline, so we do that function's work ourselves.
struct StorageStart {
  const void* virtual_table;
  uint64_t reference_counts;
  void* data;
  // These two are a std::unique_ptr, in the order of libstdc++.
  void (*deleter)(void* context);
  void* context;
  uint64_t device;
  size_t bytes;
  uint8_t has_symbolic_size;
  uint8_t is_resizable;
};

}  // namespace

bool move_storage_to_cache(void* storage, std::byte* data, size_t bytes) {
  StorageStart start = {};
  std::memcpy(&start, storage, sizeof start);
  // A context other than the data belongs to memory that is pinned, shared with a process or copied
  // on write. With libc++, which has the deleter in that place, every storage fails this test.
  if (start.data != data || start.context != data || start.bytes != bytes) return false;
  // PyTorch clears this flag when someone else, such as a NumPy array, holds the data's address.
  if (start.is_resizable != 1) return false;
  std::byte* buffer = BufferCache::instance().take(bytes);
  if (buffer == nullptr) return false;
  auto& fields = *static_cast<StorageStart*>(storage);
  fields.data = fields.context = buffer;
  fields.deleter = [](void* context) { BufferCache::instance().give_back(context); };
  start.deleter(start.context);
  return true;
}

}  // namespace oar::python
