#include "platform/processors.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "base/dims.h"
#include "platform/windows/api.h"

namespace oar {
namespace {

// A mask covers one group of up to 64 processors. A process that has not narrowed its own may use
// the other groups too.
int affinity_count(int all) {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) == 0) return all;
  return allowed == present || allowed == 0 ? all : std::popcount(allowed);
}

// The limit of a container, as `docker run --cpus` sets it.
int job_limit(int all) {
  constexpr DWORD kCapped =
      JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  constexpr int64_t kWholeMachine = 10000;
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate = {};
  QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &rate, sizeof rate,
                            nullptr);
  if ((rate.ControlFlags & kCapped) != kCapped) return all;
  return static_cast<int>(ceil_div(int64_t{all} * rate.CpuRate, kWholeMachine));
}

}  // namespace

std::optional<int> allowed_processors() {
  const auto all = static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
  return std::min(affinity_count(all), job_limit(all));
}

std::optional<int64_t> third_level_cache_bytes() {
  using Entry = SYSTEM_LOGICAL_PROCESSOR_INFORMATION;
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<Entry> entries(bytes / sizeof(Entry));
  if (GetLogicalProcessorInformation(entries.data(), &bytes) == 0) return std::nullopt;
  for (const Entry& entry : entries) {
    if (entry.Relationship == RelationCache && entry.Cache.Level == 3) return entry.Cache.Size;
  }
  return std::nullopt;
}

}  // namespace oar
