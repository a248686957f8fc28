// Windows gives huge pages only to accounts with a special privilege, so none are asked for.
#include "platform/pages.h"

#include <algorithm>

#include "platform/windows/api.h"
// This one needs the declarations of the one above.
#include <psapi.h>

namespace oar {
namespace {

constexpr size_t kPageBytes = 4096;

// The run of pages from `data` on that are in the same state and from the same VirtualAlloc.
MEMORY_BASIC_INFORMATION region_at(const std::byte* data) {
  MEMORY_BASIC_INFORMATION region = {};
  VirtualQuery(data, &region, sizeof region);
  return region;
}

// A range may span neighbouring allocations, but a call to Windows must stay within one.
template <class Visit>
void for_each_region(std::byte* data, size_t bytes, Visit visit) {
  while (bytes > 0) {
    const MEMORY_BASIC_INFORMATION region = region_at(data);
    const size_t part = std::min(bytes, region.RegionSize);
    if (part == 0) return;
    visit(data, part, static_cast<std::byte*>(region.AllocationBase));
    data += part;
    bytes -= part;
  }
}

bool is_wholly_decommitted(const std::byte* allocation) {
  const MEMORY_BASIC_INFORMATION first = region_at(allocation);
  return first.State == MEM_RESERVE &&
         region_at(allocation + first.RegionSize).AllocationBase != allocation;
}

bool lacks_page(std::byte* data) {
  PSAPI_WORKING_SET_EX_INFORMATION page = {};
  page.VirtualAddress = data;
  return QueryWorkingSetEx(GetCurrentProcess(), &page, sizeof page) != 0 &&
         page.VirtualAttributes.Valid == 0;
}

}  // namespace

std::byte* map_pages(size_t bytes) {
  return static_cast<std::byte*>(
      VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

// Any part's memory can be given back, but addresses only when the whole allocation is unused.
void unmap_pages(std::byte* data, size_t bytes) {
  for_each_region(data, bytes, [](std::byte* start, size_t part, std::byte* allocation) {
    VirtualFree(start, part, MEM_DECOMMIT);
    if (is_wholly_decommitted(allocation)) VirtualFree(allocation, 0, MEM_RELEASE);
  });
}

bool make_reclaimable(std::byte* data, size_t bytes) {
  bool done = true;
  for_each_region(data, bytes, [&](std::byte* start, size_t part, std::byte* /*allocation*/) {
    done &= VirtualAlloc(start, part, MEM_RESET, PAGE_READWRITE) != nullptr;
  });
  return done;
}

bool is_fresh(std::byte* data, size_t bytes) {
  // Not the first or the last page, where an allocator may have written its own records.
  return bytes >= kLargeBlockBytes &&
         (lacks_page(data + bytes - 2 * kPageBytes) || lacks_page(data + bytes / 2));
}

void advise_huge_pages(std::byte* /*data*/, size_t /*bytes*/) {}

size_t physical_memory_bytes() {
  MEMORYSTATUSEX status = {};
  status.dwLength = sizeof status;
  GlobalMemoryStatusEx(&status);
  return status.ullTotalPhys;
}

}  // namespace oar
