#include "platform/cpu_budget.h"

#include <algorithm>
#include <thread>

#include "platform/processors.h"

namespace oar {
namespace {

int all_processors() { return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U)); }

}  // namespace

int available_processors() { return std::max(1, allowed_processors().value_or(all_processors())); }

int64_t cache_bytes() {
  static const int64_t bytes = [] {
    // Limit it to 2 to 16 MiB for each processor: a large machine has several such caches, and a
    // small virtual machine gets only a part of its host's.
    const int64_t processors = all_processors();
    return std::clamp(third_level_cache_bytes().value_or(int64_t{32} << 20), processors << 21,
                      processors << 24);
  }();
  return bytes;
}

}  // namespace oar
