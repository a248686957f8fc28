#include "backends/cpu/backend.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/simd/targets.h"
#include "base/error.h"

#if HWY_ARCH_X86_64
#include <cpuid.h>
#endif

namespace oar::cpu {
namespace {

#if HWY_ARCH_X86_64
struct Cpuid {
  explicit Cpuid(uint32_t leaf) { __get_cpuid_count(leaf, 0, &eax, &ebx, &ecx, &edx); }

  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;  // these stay 0 if there is no such leaf
};

bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

// A target needs every feature that its attribute lets the compiler use, and a system that saves
// its registers.
int64_t targets_above_baseline() {
  constexpr uint32_t kAvx = bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_AVX |
                            bit_FMA | bit_F16C | bit_XSAVE | bit_OSXSAVE;
  constexpr uint32_t kAvx2 = bit_AVX2 | bit_BMI | bit_BMI2;
  constexpr uint32_t kAvx512 =
      bit_AVX512F | bit_AVX512CD | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW;
  constexpr uint32_t kYmmState = 0x06;
  constexpr uint32_t kZmmState = 0xE0;

  const uint32_t extended = Cpuid(7).ebx;
  if (!has_all(Cpuid(1).ecx, kAvx) || !has_all(extended, kAvx2)) return 0;
  uint32_t saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  if (!has_all(saved, kYmmState)) return 0;
  return has_all(extended, kAvx512) && has_all(saved, kZmmState) ? HWY_AVX3 | HWY_AVX2 : HWY_AVX2;
}
#else
// Every AArch64 processor has NEON.
int64_t targets_above_baseline() { return OAR_HWY_NEON; }
#endif

std::vector<Provider> runnable_providers() {
  const int64_t runnable = (targets_above_baseline() | HWY_STATIC_TARGET) & HWY_TARGETS;
  std::vector<Provider> providers;
  for (size_t i = 0; i < kTargets.size(); ++i) {
    if ((runnable & kTargets[i].highway_bit) == 0) continue;
    Provider& provider = providers.emplace_back(Provider{kTargets[i].name, {}});
    for (const KernelFamily& family :
         {kActivations, kPointwiseLosses, kSoftmax, kCrossEntropy, kClassLosses, kHead, kShards}) {
      family[i](provider.kernels);
    }
  }
  return providers;
}

// Makes the instruction set that OARLOCK_CPU_ISA names the default.
void apply_environment(Backend& cpu) {
  const char* wanted = std::getenv("OARLOCK_CPU_ISA");
  if (wanted == nullptr || *wanted == '\0') return;
  const auto found =
      std::find_if(cpu.providers.begin(), cpu.providers.end(),
                   [&](const Provider& provider) { return provider.name == wanted; });
  if (found != cpu.providers.end()) {
    std::rotate(cpu.providers.begin(), found, found + 1);
    return;
  }
  std::vector<std::string> names;
  for (const Provider& provider : cpu.providers) names.push_back(provider.name);
  cpu.unavailable = concat("OARLOCK_CPU_ISA: expected ", alternatives(names),
                           " on this processor, got \"", wanted, '"');
}

}  // namespace

Backend backend() {
  Backend cpu = {"cpu", "vector kernels, one provider for each instruction set", OAR_DEVICE_CPU,
                 runnable_providers()};
  apply_environment(cpu);
  return cpu;
}

}  // namespace oar::cpu
