#include "platform/processors.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "base/dims.h"
#include "base/error.h"
#include "platform/cpu_budget.h"

namespace oar {
namespace {

namespace fs = std::filesystem;

// Without a quota, cgroup v2 writes "max" and v1 writes -1.
std::optional<int> quota_of(const std::string& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), INT32_MAX));
}

int affinity_count() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

std::optional<int> cgroup_processor_limit(const fs::path& membership, const fs::path& root) {
  std::optional<int> limit;
  std::ifstream lines(membership);
  // Lines read "id:controllers:path"; v2 has no controllers.
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // On strings, since libstdc++ can crash when an allocation fails while it joins paths.
    for (size_t end = path.size();; end = path.rfind('/', end - 1)) {
      const std::optional<int> quota =
          quota_of(concat(root.native(), '/', controllers, path.substr(0, end)));
      if (quota && (!limit || *quota < *limit)) limit = quota;
      if (end == 0 || end == std::string::npos) break;
    }
  }
  return limit;
}

std::optional<int> allowed_processors() {
  const std::optional<int> quota = cgroup_processor_limit("/proc/self/cgroup", "/sys/fs/cgroup");
  return std::min(affinity_count(), quota.value_or(INT32_MAX));
}

std::optional<int64_t> third_level_cache_bytes() {
  // Read from sysfs, because in a virtual machine sysconf reports the cache of the whole host.
  int64_t kibibytes = 0;
  if (!(std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes)) {
    return std::nullopt;
  }
  return kibibytes << 10;
}

}  // namespace oar
