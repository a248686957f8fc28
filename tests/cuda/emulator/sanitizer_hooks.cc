// Kernels are compiled to call AddressSanitizer before each access. In a process that has it, the
// dynamic linker takes its functions in place of these, so one library serves with it and without.
#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier)
#pragma GCC visibility push(default)
extern "C" {
void __asan_load1(void* /*address*/) {}
void __asan_load2(void* /*address*/) {}
void __asan_load4(void* /*address*/) {}
void __asan_load8(void* /*address*/) {}
void __asan_load16(void* /*address*/) {}
void __asan_loadN(void* /*address*/, size_t /*bytes*/) {}
void __asan_store1(void* /*address*/) {}
void __asan_store2(void* /*address*/) {}
void __asan_store4(void* /*address*/) {}
void __asan_store8(void* /*address*/) {}
void __asan_store16(void* /*address*/) {}
void __asan_storeN(void* /*address*/, size_t /*bytes*/) {}
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char* /*module*/) {}
void __asan_after_dynamic_init() {}
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier)
