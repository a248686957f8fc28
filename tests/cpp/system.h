// What the tests need from the operating system.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace oar::test {

// An empty value removes the variable.
void set_variable(const char* name, const std::string& value);

std::filesystem::path program_folder();

bool is_readable(const std::byte* at);

// Zeros that take memory only where they are touched, with a stretch on either side that cannot be
// read. Throws std::bad_alloc.
class SparseMemory {
 public:
  explicit SparseMemory(size_t bytes);
  SparseMemory(const SparseMemory&) = delete;
  SparseMemory& operator=(const SparseMemory&) = delete;
  ~SparseMemory();

  std::byte* data() const { return mapping_ + kFence; }

 private:
  static constexpr size_t kFence = 1 << 20;

  [[maybe_unused]] size_t bytes_;
  std::byte* mapping_;
};

}  // namespace oar::test
