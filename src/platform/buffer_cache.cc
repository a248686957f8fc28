#include "platform/buffer_cache.h"

#include <algorithm>
#include <new>

#include "platform/pages.h"
#include "platform/process.h"

namespace oar {
namespace {

// This much idle memory is kept without MADV_FREE, as malloc too keeps some. That system call would
// add a fifth to the time of a light op on a few MiB.
constexpr size_t kBytesHeldOutright = size_t{32} << 20;

size_t in_huge_pages(size_t bytes) {
  return (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
}

}  // namespace

BufferCache& BufferCache::instance() {
  static auto& cache = *new BufferCache;
  return cache;
}

BufferCache::BufferCache() {
  // An idle buffer is of no use after a fork, when a write from either side would copy its pages.
  const auto before = [] {
    instance().mutex_.lock();
    instance().drop(instance().idle_);
  };
  const auto after = [] { instance().mutex_.unlock(); };
  on_fork(before, after, after);
}

bool BufferCache::is_better_than(std::byte* block, size_t bytes) {
  if (!is_fresh(block, bytes)) return false;
  const std::scoped_lock lock(mutex_);
  if (in_huge_pages(bytes) <= limit_) return true;
  drop(bytes);
  return false;
}

std::byte* BufferCache::take(size_t bytes) noexcept {
  const std::scoped_lock lock(mutex_);
  if (bytes < kLargeBlockBytes || bytes > limit_) return nullptr;
  const size_t mapped = in_huge_pages(bytes);
  if (rounding_ + (mapped - bytes) > limit_) return nullptr;
  std::byte* fresh = nullptr;
  try {
    auto found = smallest_idle(mapped);
    if (found == buffers_.end()) {
      drop(mapped);  // so that the process grows only by what the idle buffers could not cover
      fresh = map_pages(mapped);
      if (fresh == nullptr) return nullptr;
      found = buffers_.emplace(fresh, Buffer{}).first;
    } else {
      const size_t rest = found->second.mapped - mapped;
      if (rest > 0) buffers_.emplace(found->first + mapped, Buffer{rest, 0});
      idle_ -= mapped;
    }
    found->second = {mapped, bytes};
    rounding_ += mapped - bytes;
    drop_excess();
    return found->first;
  } catch (const std::bad_alloc&) {
    if (fresh != nullptr) unmap_pages(fresh, mapped);
    return nullptr;
  }
}

bool BufferCache::give_back(void* data) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = find_used(data);
  if (found == buffers_.end()) return false;
  const auto [mapped, used] = found->second;
  rounding_ -= mapped - used;
  // The system cannot reclaim memory that the process has locked, so such a buffer is not kept.
  if (idle_ + mapped > kBytesHeldOutright && !make_reclaimable(found->first, mapped)) {
    unmap_pages(found->first, mapped);
    buffers_.erase(found);
    return true;
  }
  found->second.used = 0;
  idle_ += mapped;
  merge_with_next(found);
  if (found != buffers_.begin()) merge_with_next(std::prev(found));
  drop_excess();
  return true;
}

size_t BufferCache::size_of(void* data) {
  const std::scoped_lock lock(mutex_);
  const auto found = find_used(data);
  return found == buffers_.end() ? 0 : found->second.used;
}

size_t BufferCache::limit() {
  const std::scoped_lock lock(mutex_);
  return limit_;
}

void BufferCache::set_limit(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  drop_excess();
}

size_t BufferCache::idle_bytes() {
  const std::scoped_lock lock(mutex_);
  return idle_;
}

void BufferCache::clear() {
  const std::scoped_lock lock(mutex_);
  drop(idle_);
}

BufferCache::Buffers::iterator BufferCache::find_used(void* data) {
  const auto found = buffers_.find(static_cast<std::byte*>(data));
  return found != buffers_.end() && found->second.used > 0 ? found : buffers_.end();
}

BufferCache::Buffers::iterator BufferCache::smallest_idle(size_t least) {
  auto best = buffers_.end();
  for (auto it = buffers_.begin(); it != buffers_.end(); ++it) {
    if (it->second.used > 0 || it->second.mapped < least) continue;
    if (best == buffers_.end() || it->second.mapped < best->second.mapped) best = it;
  }
  return best;
}

// Joins a buffer with the one after it, if both are idle and they are adjacent in memory.
void BufferCache::merge_with_next(Buffers::iterator first) {
  const auto next = std::next(first);
  if (next == buffers_.end() || first->second.used > 0 || next->second.used > 0) return;
  if (first->first + first->second.mapped != next->first) return;
  first->second.mapped += next->second.mapped;
  buffers_.erase(next);
}

// Unmaps so much of the idle memory, or all of it. Small buffers go first, since a large one can
// serve a small request too.
void BufferCache::drop(size_t bytes) {
  for (size_t left = std::min(in_huge_pages(bytes), idle_); left > 0;) {
    const auto found = smallest_idle(0);
    const size_t part = std::min(left, found->second.mapped);
    found->second.mapped -= part;
    unmap_pages(found->first + found->second.mapped, part);
    if (found->second.mapped == 0) buffers_.erase(found);
    idle_ -= part;
    left -= part;
  }
}

void BufferCache::drop_excess() {
  if (idle_ + rounding_ > limit_) drop(idle_ + rounding_ - limit_);
}

}  // namespace oar
