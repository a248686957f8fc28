#pragma once

#include <cstddef>
#include <map>
#include <mutex>

namespace oar {

// Keeps large buffers after their use, so that the next result or workspace needs no fresh pages.
// The system may take back all but 32 MiB of the idle ones. Any thread may call any function.
class BufferCache {
 public:
  // The process's own, which is never destroyed: a buffer may be given back at any time.
  static BufferCache& instance();

  BufferCache(const BufferCache&) = delete;
  BufferCache& operator=(const BufferCache&) = delete;

  // Tells whether a block that another allocator has just given out is worth exchanging for one of
  // ours. If the block is too large for that, idle buffers are dropped to make room for it.
  bool is_better_than(std::byte* block, size_t bytes);

  // Returns null if the limit or the system does not allow it. The contents are arbitrary.
  std::byte* take(size_t bytes) noexcept;
  // Returns false, having done nothing, if `take` did not return this address.
  bool give_back(void* data) noexcept;
  // What was asked of `take`, or 0 if that did not return this address.
  size_t size_of(void* data);

  // The most that is mapped beyond what callers have asked for and still use. That counts the idle
  // buffers, and the rounding of the others to whole huge pages.
  size_t limit();
  void set_limit(size_t bytes);
  size_t idle_bytes();
  void clear();

 private:
  struct Buffer {
    size_t mapped;
    size_t used;  // 0 if it is idle
  };
  using Buffers = std::map<std::byte*, Buffer>;

  BufferCache();

  // These need the lock.
  Buffers::iterator find_used(void* data);
  Buffers::iterator smallest_idle(size_t least);
  void merge_with_next(Buffers::iterator first);
  void drop(size_t bytes);
  void drop_excess();

  std::mutex mutex_;
  Buffers buffers_;
  size_t limit_ = size_t{256} << 20;
  size_t idle_ = 0;
  size_t rounding_ = 0;
};

}  // namespace oar
