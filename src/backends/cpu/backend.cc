#include "backends/cpu/backend.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/targets.h"
#include "base/error.h"

// After targets.h.
#include <hwy/targets.h>

namespace oar::cpu {
namespace {

std::vector<Provider> runnable_providers() {
  const int64_t runnable = hwy::SupportedTargets() & HWY_TARGETS;
  std::vector<Provider> providers;
  for (size_t i = 0; i < kTargets.size(); ++i) {
    if (kTargets[i].highway_bit != 0 && (runnable & kTargets[i].highway_bit) == 0) continue;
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
