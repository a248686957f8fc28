#include "backends/cpu/backend.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/glue.h"
#include "backends/cpu/matmul/matmul.h"
#include "backends/cpu/simd/targets.h"
#include "base/error.h"
#include "platform/cpu_features.h"

namespace oar::cpu {
namespace {

int64_t targets_above_baseline() {
  const CpuFeatures features = detect_cpu_features();
  // Every AArch64 processor has NEON, and elsewhere its bit is 0.
  return (features.avx512 ? HWY_AVX3 : 0) | (features.avx2 ? HWY_AVX2 : 0) | OAR_HWY_NEON;
}

bool can_run(const Target& target) {
  return ((targets_above_baseline() | HWY_STATIC_TARGET) & HWY_TARGETS & target.highway_bit) != 0;
}

std::vector<Provider> runnable_providers() {
  std::vector<Provider> providers;
  for (size_t i = 0; i < kTargets.size(); ++i) {
    if (!can_run(kTargets[i])) continue;
    const matmul::Kernels& products = matmul::kKernels[i]();
    Provider& provider = providers.emplace_back(
        Provider{kTargets[i].name, {}, matmul::make_matmul(products), make_glue(products)});
    for (const KernelFamily& family :
         {kActivations, kPointwiseLosses, kSoftmax, kCrossEntropy, kClassLosses, kEmbeddingLosses,
          kMultilabelMargin, kCtc, kHead, kShards, kTopK, kSample, kScaleGradient}) {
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

// Only the name is checked here. Whether that format can run is found at its first use, since it
// may come from a library that is not loaded yet.
void check_requested_format(Backend& cpu) {
  const std::string_view wanted = matmul::requested_format();
  if (wanted.empty()) return;
  std::vector<std::string> names;
  for (size_t i = 0; i < kTargets.size(); ++i) {
    if (!can_run(kTargets[i])) continue;
    for (const matmul::Format& format : matmul::kKernels[i]().formats) {
      if (format.name == wanted) return;
      if (std::ranges::count(names, format.name) == 0) names.emplace_back(format.name);
    }
  }
  cpu.unavailable = concat("OARLOCK_CPU_MATMUL: expected ", alternatives(names),
                           " on this processor, got \"", wanted, '"');
}

}  // namespace

Backend backend() {
  Backend cpu = {
      "cpu", "vector kernels, one provider for each instruction set", OAR_DEVICE_CPU, {}};
#ifdef OAR_AVX2_BASELINE
  if (!detect_cpu_features().avx2) {
    cpu.unavailable =
        "this Oarlock was built on a machine with AVX2, which this processor lacks; build it here, "
        "or with OARLOCK_CPU_TARGETS=all";
    return cpu;
  }
#endif
  cpu.providers = runnable_providers();
  apply_environment(cpu);
  check_requested_format(cpu);
  return cpu;
}

}  // namespace oar::cpu
