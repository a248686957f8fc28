#include "heap.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace oar::test::heap {
namespace {

std::atomic<int64_t> live = 0;
std::atomic<int64_t> failed = 0;
std::atomic<int64_t> countdown = -1;
std::atomic<bool> lasts = false;
std::atomic<bool> is_short = false;
std::atomic<bool> is_exhausted = false;

bool refuses() {
  if (!is_short || (countdown-- != 0 && !is_exhausted)) return false;
  is_exhausted = lasts.load();
  ++failed;
  return true;
}

void* try_allocate(size_t bytes, std::align_val_t alignment = {}) {
  void* memory = nullptr;
  const size_t multiple = std::max(static_cast<size_t>(alignment), alignof(std::max_align_t));
  if (refuses() || posix_memalign(&memory, multiple, bytes) != 0) return nullptr;
  ++live;
  return memory;
}

void* allocate(size_t bytes, std::align_val_t alignment = {}) {
  if (void* memory = try_allocate(bytes, alignment)) return memory;
  throw std::bad_alloc();
}

void release(void* memory) {
  if (memory != nullptr) --live;
  std::free(memory);  // NOLINT(cppcoreguidelines-no-malloc)
}

}  // namespace

int64_t live_blocks() { return live; }
int64_t failures() { return failed; }

void plan_failure(int64_t first, bool lasting) {
  countdown = first;
  lasts = lasting;
}

Shortage::Shortage() { is_short = true; }
Shortage::~Shortage() { is_short = is_exhausted = false; }

}  // namespace oar::test::heap

namespace heap = oar::test::heap;

// The forms for arrays call these.
void* operator new(size_t bytes) { return heap::allocate(bytes); }
void* operator new(size_t bytes, std::align_val_t to) { return heap::allocate(bytes, to); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return heap::try_allocate(bytes);
}
void* operator new(size_t bytes, std::align_val_t to, const std::nothrow_t& /*tag*/) noexcept {
  return heap::try_allocate(bytes, to);
}
void operator delete(void* memory) noexcept { heap::release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { heap::release(memory); }
void operator delete(void* memory, std::align_val_t /*to*/) noexcept { heap::release(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*to*/) noexcept {
  heap::release(memory);
}
