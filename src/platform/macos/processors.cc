#include "platform/processors.h"

#include <sys/sysctl.h>

namespace oar {
namespace {

template <class Number>
std::optional<Number> positive_setting(const char* name) {
  Number value = 0;
  size_t bytes = sizeof value;
  if (sysctlbyname(name, &value, &bytes, nullptr, 0) != 0 || value <= 0) return std::nullopt;
  return value;
}

}  // namespace

// Only the performance cores count, as in PyTorch: a call would wait for its last task on a slow
// one.
std::optional<int> allowed_processors() {
  return positive_setting<int>("hw.perflevel0.logicalcpu");
}

std::optional<int64_t> third_level_cache_bytes() {
  return positive_setting<int64_t>("hw.l3cachesize");
}

}  // namespace oar
