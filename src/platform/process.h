// The process and its threads, where standard C++ falls short.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace oar {

int64_t process_id();

// Registers functions to run before each fork, then in the parent, and in the child. Any may be
// null. Windows has no fork, so it runs none.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// Starts a thread that nobody joins, with enough stack for any kernel. It takes none of the host's
// signals. Returns false if the system cannot start one.
bool start_worker_thread(std::function<void()> body);

// A string that belongs to this thread, and is freed when the thread ends.
std::string& text_of_this_thread();

}  // namespace oar
