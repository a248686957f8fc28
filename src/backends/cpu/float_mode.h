#pragma once

#include <cstdint>

#include "platform/default_float_mode.h"

namespace oar::cpu {

enum class Subnormals : bool { kKeep, kMayFlush };

// Sets this thread's floating-point mode for a scope: round to nearest, no traps, and subnormal
// inputs not treated as zero. A thread borrowed from the host may be in any mode, so its mode is
// restored afterwards.
//
// kMayFlush turns subnormal results into 0 on x86, where computing one can take a hundred cycles.
class FloatMode {
 public:
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

#if defined(__x86_64__)
  explicit FloatMode(Subnormals subnormals) {
    constexpr uint32_t kDefault = 0x1F80;
    constexpr uint32_t kFlushToZero = 0x8000;
    constexpr uint32_t kStickyFlags = 0x3F;  // changing these is slow, and needless
    asm volatile("stmxcsr %0" : "=m"(saved_));
    const uint32_t mode = kDefault | (saved_ & kStickyFlags) |
                          (subnormals == Subnormals::kMayFlush ? kFlushToZero : 0);
    asm volatile("ldmxcsr %0" : : "m"(mode) : "memory");
  }
  ~FloatMode() { asm volatile("ldmxcsr %0" : : "m"(saved_) : "memory"); }

 private:
  uint32_t saved_ = 0;
#ifdef _WIN32
  // MinGW's exp and log run on the x87, which has a mode of its own. Windows starts each thread
  // with fewer digits there than MinGW gives the main one, so a result would depend on its thread.
  DefaultFloatMode x87_;
#endif
#else
  explicit FloatMode(Subnormals /*subnormals*/) {}

 private:
  DefaultFloatMode mode_;
#endif
};

}  // namespace oar::cpu
