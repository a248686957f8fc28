#include "platform/cpu_features.h"

#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace oar {

#ifdef __x86_64__
namespace {

struct Cpuid {
  explicit Cpuid(uint32_t leaf, uint32_t subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }

  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;  // these stay 0 if there is no such leaf
};

bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

}  // namespace

CpuFeatures detect_cpu_features() {
  constexpr uint32_t kAvx = bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_AVX |
                            bit_FMA | bit_F16C | bit_XSAVE | bit_OSXSAVE;
  constexpr uint32_t kAvx2 = bit_AVX2 | bit_BMI | bit_BMI2;
  constexpr uint32_t kAvx512 =
      bit_AVX512F | bit_AVX512CD | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW;
  constexpr uint32_t kYmmState = 0x06;
  constexpr uint32_t kZmmState = 0xE0;

  const uint32_t extended = Cpuid(7).ebx;
  if (!has_all(Cpuid(1).ecx, kAvx) || !has_all(extended, kAvx2)) return {};
  uint32_t saved = 0;  // a bit for each group of registers that the operating system saves
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  if (!has_all(saved, kYmmState)) return {};
  constexpr uint32_t kAmxBf16AndTiles = 1U << 22 | 1U << 24;
  const bool avx512 = has_all(extended, kAvx512) && has_all(saved, kZmmState);
  const bool dot = avx512 && Cpuid(7).eax >= 1 && has_all(Cpuid(7, 1).eax, bit_AVX512BF16);
  return {.avx2 = true,
          .avx512 = avx512,
          .amx_bf16 = has_all(Cpuid(7).edx, kAmxBf16AndTiles),
          .bfloat16_dot = dot,
          .bfloat16_dot_is_fast = dot && Cpuid(0).ebx == signature_AMD_ebx};
}
#elif defined(__aarch64__) && defined(__linux__)
CpuFeatures detect_cpu_features() {
  constexpr uint64_t kBfloat16 = 1 << 14;  // HWCAP2_BF16, which older C libraries lack
  if ((getauxval(AT_HWCAP2) & kBfloat16) == 0) return {};
  uint64_t identity = 0;
  // Linux answers for this privileged register.
  if ((getauxval(AT_HWCAP) & HWCAP_CPUID) != 0) asm volatile("mrs %0, midr_el1" : "=r"(identity));
  constexpr uint64_t kApple = 0x61;
  return {.bfloat16_dot = true, .bfloat16_dot_is_fast = (identity >> 24 & 0xFF) != kApple};
}
#else
CpuFeatures detect_cpu_features() { return {}; }
#endif

}  // namespace oar
