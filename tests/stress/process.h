#pragma once

#include <functional>
#include <string_view>

namespace oar::test {

// Runs `body` in a forked child, and returns whether it passed. A child that crashes or hangs fails
// the test too. Every test here does its work so: the parent never uses the library, and any child
// can be the first to.
bool in_child(const std::function<void()>& body);

// A number from /proc/self/status, such as "Threads:".
long process_status(std::string_view field);

}  // namespace oar::test
