#pragma once

#include <cfenv>
#include <cstdint>

namespace oar {

// Rounds to nearest, keeps subnormals and masks traps on this thread, for as long as it lives.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(_WIN32) && defined(__x86_64__)
  // What FE_DFL_ENV sets depends on the C runtime there. Windows' own default would also round each
  // long double to the digits of a double.
  DefaultFloatMode() {
    constexpr uint16_t kX87 = 0x037F;
    constexpr uint32_t kSse = 0x1F80;
    asm volatile("fnstcw %0\n stmxcsr %1" : "=m"(callers_x87_), "=m"(callers_sse_));
    set(kX87, kSse);
  }
  ~DefaultFloatMode() { set(callers_x87_, callers_sse_); }

 private:
  // The x87's flags are cleared first, since unmasking one that is raised would trap.
  static void set(uint16_t x87, uint32_t sse) {
    asm volatile("fnclex\n fldcw %0\n ldmxcsr %1" : : "m"(x87), "m"(sse) : "memory");
  }

  uint16_t callers_x87_ = 0;
  uint32_t callers_sse_ = 0;
#else
  DefaultFloatMode() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_ = {};
#endif
};

}  // namespace oar
