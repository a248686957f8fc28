// Memory as the operating system deals it out.
#pragma once

#include <cstddef>

namespace oar {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;
// For a smaller block, the system calls would cost about as much as the page faults that they save.
inline constexpr size_t kLargeBlockBytes = 2 * kHugePageBytes;

// Maps a multiple of kHugePageBytes, on huge pages if there are any. Returns null if it cannot.
std::byte* map_pages(size_t bytes);
// Any part of what was mapped can be unmapped alone.
void unmap_pages(std::byte* data, size_t bytes);

// Lets the system take these pages back whenever it is short of memory, without swapping them. A
// page that it has left is ours again once it is written. Returns false if the system cannot.
bool make_reclaimable(std::byte* data, size_t bytes);

// Tells whether a large block lacks its pages, so that writing it would fault them in.
bool is_fresh(std::byte* data, size_t bytes);

// Asks for huge pages under a large block that is about to be written for the first time, whose
// page faults would otherwise cost more than the arithmetic.
void advise_huge_pages(std::byte* data, size_t bytes);

size_t physical_memory_bytes();

}  // namespace oar
