#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

// Wheels are built on a C library whose headers are older than Linux 5.14, which brought this.
// An older kernel refuses the call, and the pages then come on their first use.
#if defined(__linux__) && !defined(MADV_POPULATE_WRITE)
#define MADV_POPULATE_WRITE 23
#endif

namespace oar {
namespace {

// The distance from `data` up to a multiple of `step`.
size_t padding(const std::byte* data, size_t step) {
  return (0 - reinterpret_cast<uintptr_t>(data)) % step;
}

size_t page_bytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

std::byte* start_of_page(std::byte* data) {
  return data - reinterpret_cast<uintptr_t>(data) % page_bytes();
}

bool lacks_page(std::byte* data) {
#ifdef __linux__
  unsigned char resident = 1;
#else
  char resident = 1;
#endif
  return mincore(start_of_page(data), 1, &resident) == 0 && (resident & 1) == 0;
}

}  // namespace

std::byte* map_pages(size_t bytes) {
  // One more huge page leaves room to start on a boundary.
  void* mapped = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapped);
  const size_t head = padding(start, kHugePageBytes);
  if (head > 0) unmap_pages(start, head);
  unmap_pages(start + head + bytes, kHugePageBytes - head);
#ifdef MADV_HUGEPAGE
  madvise(start + head, bytes, MADV_HUGEPAGE);  // only advice: it may fail
#endif
  return start + head;
}

void unmap_pages(std::byte* data, size_t bytes) { munmap(data, bytes); }

bool make_reclaimable(std::byte* data, size_t bytes) {
  return madvise(data, bytes, MADV_FREE) == 0;
}

bool is_fresh(std::byte* data, size_t bytes) {
  // Not the first or the last page, where an allocator may have written its own records.
  return bytes >= kLargeBlockBytes &&
         (lacks_page(data + bytes - 2 * page_bytes()) || lacks_page(data + bytes / 2));
}

void advise_huge_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < kLargeBlockBytes) return;
  std::byte* start = data + padding(data, kHugePageBytes);
  const size_t rest = data + bytes - start;
  const size_t whole = rest / kHugePageBytes * kHugePageBytes;
  madvise(start, whole, MADV_HUGEPAGE);
  // The ends get small pages. If the block is fresh, two calls map them faster than their faults.
  if (!lacks_page(start)) return;
  madvise(start_of_page(data), start - start_of_page(data), MADV_POPULATE_WRITE);
  madvise(start + whole, rest - whole, MADV_POPULATE_WRITE);
#endif
}

size_t physical_memory_bytes() { return sysconf(_SC_PHYS_PAGES) * page_bytes(); }

}  // namespace oar
