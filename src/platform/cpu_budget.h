#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace oar {

// How many processors this process may keep busy: its affinity mask, capped by its cgroup's quota.
int available_processors();

// Roughly how many bytes the machine's caches hold.
int64_t cache_bytes();

// The tightest CPU quota, in whole processors, of the cgroups that `membership` (the format of
// /proc/self/cgroup) names under `root`, and of their ancestors.
std::optional<int> cgroup_processor_limit(const std::filesystem::path& membership,
                                          const std::filesystem::path& root);

}  // namespace oar
