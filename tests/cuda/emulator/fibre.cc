#include "fibre.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
// Null unless AddressSanitizer is in the process.
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_start_switch_fiber(void** fake_stack,
                                                                              const void* bottom,
                                                                              size_t bytes);
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_finish_switch_fiber(
    void* fake_stack, const void** old_bottom, size_t* old_bytes);

[[gnu::visibility("hidden")]] void oar_switch_stack(void** save, void* load);
}
// NOLINTEND(bugprone-reserved-identifier)

// The registers that the x86-64 ABI has a function preserve.
asm(R"(
  .pushsection .text
  .type oar_switch_stack, @function
oar_switch_stack:
  .irp r, rbp, rbx, r12, r13, r14, r15
  push %\r
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp r, r15, r14, r13, r12, rbx, rbp
  pop %\r
  .endr
  ret
  .popsection
)");

namespace emulator {
namespace {

constexpr int kSavedRegisters = 6;
constexpr size_t kStackBytes = 256 << 10;  // enough for a sanitiser's report
constexpr size_t kGuardBytes = 4096;

Fibre* running = nullptr;

void switch_stack(void** save, void* load, const void* bottom, size_t bytes,
                  const void** old_bottom, size_t* old_bytes) {
  if (__sanitizer_start_switch_fiber == nullptr) return oar_switch_stack(save, load);
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, bottom, bytes);
  oar_switch_stack(save, load);
  __sanitizer_finish_switch_fiber(fake_stack, old_bottom, old_bytes);
}

}  // namespace

Fibre::Fibre() {
  void* memory = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  stack_ = static_cast<char*>(memory);
  mprotect(stack_, kGuardBytes, PROT_NONE);
}

Fibre::~Fibre() { munmap(stack_, kStackBytes); }

void Fibre::restart(void (*entry)()) {
  entry_ = entry;
  // Stacks that all began at the same offset would share a few sets of the cache.
  const size_t stagger = (reinterpret_cast<uintptr_t>(stack_) / kStackBytes) % 61 * 320;
  auto* top = reinterpret_cast<void**>(stack_ + kStackBytes - stagger);
  top[-1] = nullptr;  // where `enter` would return to
  top[-2] = reinterpret_cast<void*>(enter);
  own_ = static_cast<void*>(top - 2 - kSavedRegisters);
}

void Fibre::enter() {
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(nullptr, &running->caller_stack_, &running->caller_bytes_);
  }
  running->entry_();
}

void Fibre::resume() {
  running = this;
  switch_stack(&caller_, own_, stack_, kStackBytes, nullptr, nullptr);
}

void Fibre::yield() {
  switch_stack(&own_, caller_, caller_stack_, caller_bytes_, &caller_stack_, &caller_bytes_);
}

}  // namespace emulator
