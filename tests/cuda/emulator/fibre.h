#pragma once

#include <cstddef>

namespace emulator {

// A stack to run on. swapcontext would do, but for its system calls.
class Fibre {
 public:
  Fibre();
  ~Fibre();
  Fibre(const Fibre&) = delete;
  Fibre& operator=(const Fibre&) = delete;

  // Forgets what it was running. `entry` must never return.
  void restart(void (*entry)());
  // Runs it until it yields.
  void resume();
  // Goes back to the caller of `resume`.
  void yield();

 private:
  static void enter();

  char* stack_;
  void* own_ = nullptr;  // stack pointers, while they are not in use
  void* caller_ = nullptr;
  const void* caller_stack_ = nullptr;
  size_t caller_bytes_ = 0;
  void (*entry_)() = nullptr;
};

}  // namespace emulator
