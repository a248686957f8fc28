// The threads for callers that lend none. They start on first use, sleep when idle, and start anew
// in a forked child.
#pragma once

#include <oarlock/types.h>

namespace oar {

inline constexpr int kMaxThreads = 256;

// These throw Error for a bad count, whether given here or in OARLOCK_NUM_THREADS.
oar_executor pool_executor();
int pool_threads();
void set_pool_threads(int count);  // 0 restores the default

}  // namespace oar
