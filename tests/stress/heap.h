// This program's operator new and aligned_alloc, which count, and fail on demand.
#pragma once

#include <cstdint>

namespace oar::test::heap {

// Blocks from operator new that have not been deleted.
int64_t live_blocks();

// Of the allocations made while a Shortage exists, number `first` fails. If the shortage is
// `lasting`, so do those after it, until that Shortage ends.
void plan_failure(int64_t first, bool lasting);
int64_t failures();

struct Shortage {
  Shortage();
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage();
};

}  // namespace oar::test::heap
