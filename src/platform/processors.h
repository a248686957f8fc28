// What each system tells cpu_budget.cc.
#pragma once

#include <cstdint>
#include <optional>

namespace oar {

// How many processors the system lets this process keep busy, if it says.
std::optional<int> allowed_processors();

std::optional<int64_t> third_level_cache_bytes();

}  // namespace oar
