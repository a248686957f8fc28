#include "system.h"

#include <array>
#include <cstdlib>
#include <new>

#include "platform/libraries.h"

#ifdef _WIN32
#include "platform/windows/api.h"
#include "platform/windows/text.h"
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace oar::test {

std::filesystem::path program_folder() {
  const std::string plugins = companion_folder();
  return std::filesystem::path(std::u8string(plugins.begin(), plugins.end())).parent_path();
}

#ifdef _WIN32
void set_variable(const char* name, const std::string& value) {
  _wputenv_s(to_utf16(name).c_str(), to_utf16(value).c_str());
}

bool is_readable(const std::byte* at) {
  MEMORY_BASIC_INFORMATION region = {};
  return VirtualQuery(at, &region, sizeof region) != 0 && region.State == MEM_COMMIT;
}

SparseMemory::SparseMemory(size_t bytes)
    : bytes_(bytes),
      mapping_(static_cast<std::byte*>(
          VirtualAlloc(nullptr, bytes + 2 * kFence, MEM_RESERVE, PAGE_NOACCESS))) {
  if (mapping_ == nullptr || VirtualAlloc(data(), bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr) {
    throw std::bad_alloc();
  }
}

SparseMemory::~SparseMemory() { VirtualFree(mapping_, 0, MEM_RELEASE); }
#else
void set_variable(const char* name, const std::string& value) {
  if (value.empty()) {
    unsetenv(name);
  } else {
    setenv(name, value.c_str(), 1);
  }
}

bool is_readable(const std::byte* at) {
  std::array<int, 2> ends = {};
  if (pipe(ends.data()) != 0) throw std::bad_alloc();
  const bool was_read = write(ends[1], at, 1) == 1;
  for (const int end : ends) close(end);
  return was_read;
}

SparseMemory::SparseMemory(size_t bytes)
    : bytes_(bytes),
      mapping_(static_cast<std::byte*>(mmap(nullptr, bytes + 2 * kFence, PROT_NONE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (mapping_ == MAP_FAILED || mprotect(data(), bytes, PROT_READ | PROT_WRITE) != 0) {
    throw std::bad_alloc();
  }
#ifdef MADV_NOHUGEPAGE
  madvise(data(), bytes, MADV_NOHUGEPAGE);
#endif
}

SparseMemory::~SparseMemory() { munmap(mapping_, bytes_ + 2 * kFence); }
#endif

}  // namespace oar::test
