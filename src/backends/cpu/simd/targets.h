// Which instruction sets are built, and how Highway's versions differ. Include this before any
// Highway header.
#pragma once

// A "target" is an instruction set that Highway compiles the kernels for. Each adds to build time
// and size, so there are few: AVX-512, AVX2 or NEON, and whatever the compiler's own flags allow.
// clang-tidy sets HWY_COMPILE_ONLY_STATIC, and so checks only the last.
// A build for one machine names the x86 targets that it needs in OAR_X86_TARGETS.
#ifndef OAR_X86_TARGETS
#define OAR_X86_TARGETS (HWY_AVX3 | HWY_AVX2)
#endif
#define HWY_DISABLED_TARGETS \
  (~((OAR_X86_TARGETS) | OAR_HWY_SSE2 | OAR_HWY_NEON | HWY_BASELINE_SCALAR))

// No kernel uses AES, so no target asks for it. Before 1.0.5 the one NEON target permits it, which
// is harmless: a compiler does not emit those instructions by itself.
#define HWY_DISABLE_PCLMUL_AES
#if __has_include(<hwy/timer.h>)  // Highway 1.0.5 and later
#define OAR_HWY_SSE2 HWY_SSE2
#define OAR_HWY_NEON (HWY_ARCH_ARM_A64 * HWY_NEON_WITHOUT_AES)
#define OAR_HWY_CHOOSE_NEON HWY_CHOOSE_NEON_WITHOUT_AES
#else
#define OAR_HWY_SSE2 0
#define OAR_HWY_NEON (HWY_ARCH_ARM_A64 * HWY_NEON)
#define OAR_HWY_CHOOSE_NEON HWY_CHOOSE_NEON
#endif

// Only Highway's headers are used. Its assertions would call into its library.
#define HWY_IS_DEBUG_BUILD 0

#include <hwy/detect_targets.h>

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/backend.h"

// Marks a lambda in vector code, since it does not inherit its function's instruction set.
#define OAR_LAMBDA HWY_ATTR __attribute__((always_inline))

namespace oar::cpu {

struct Target {
  const char* name;
  int64_t highway_bit;
};

// Best first.
inline constexpr std::array<Target, 4> kTargets = {{{"avx512", HWY_AVX3},
                                                    {"avx2", HWY_AVX2},
                                                    {"neon", OAR_HWY_NEON},
                                                    {"baseline", HWY_STATIC_TARGET}}};

// A function that adds a group of kernels to a provider. It is compiled once for each of kTargets,
// and the entry is null where that target is not built.
using KernelFamily = std::array<void (*)(std::vector<Kernel>&), kTargets.size()>;

#define OAR_FOR_EACH_TARGET(function)                                                    \
  {                                                                                      \
    HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), OAR_HWY_CHOOSE_NEON(function), \
        OAR_CHOOSE_BASELINE(function)                                                    \
  }

extern const KernelFamily kActivations;
extern const KernelFamily kPointwiseLosses;
extern const KernelFamily kSoftmax;
extern const KernelFamily kCrossEntropy;
extern const KernelFamily kClassLosses;
extern const KernelFamily kEmbeddingLosses;
extern const KernelFamily kMultilabelMargin;
extern const KernelFamily kCtc;
extern const KernelFamily kShards;
extern const KernelFamily kHead;
extern const KernelFamily kTopK;
extern const KernelFamily kSample;
extern const KernelFamily kScaleGradient;

}  // namespace oar::cpu

// In a build for one machine that has AVX2, the baseline provider shares the AVX2 kernels. Highway
// still compiles each file for its own baseline, which `#if OAR_BUILDS_TARGET` then skips.
#if defined(OAR_AVX2_BASELINE) && !(HWY_STATIC_TARGET & (HWY_AVX3 | HWY_AVX2))
#define OAR_BUILDS_TARGET (HWY_TARGET != HWY_STATIC_TARGET)
#define OAR_CHOOSE_BASELINE(function) HWY_CHOOSE_AVX2(function)
#else
#define OAR_BUILDS_TARGET 1
#define OAR_CHOOSE_BASELINE(function) &HWY_STATIC_DISPATCH(function)
#endif
