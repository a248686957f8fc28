# Each system has a folder that implements the headers here. Linux and macOS share most of theirs.
set(posix posix/libraries.cc posix/pages.cc posix/process.cc)
if(WIN32)
  set(sources
    windows/libraries.cc windows/pages.cc windows/process.cc windows/processors.cc windows/text.cc)
elseif(APPLE)
  set(sources ${posix} macos/processors.cc)
else()
  set(sources ${posix} linux/processors.cc)
endif()
target_sources(oarlock_core PRIVATE
  buffer_cache.cc cpu_budget.cc cpu_features.cc thread_pool.cc ${sources})
