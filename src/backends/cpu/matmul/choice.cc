// Chooses the format for products of bfloat16 factors.
#include <cstdlib>

#include "backends/cpu/matmul/kernels.h"
#include "base/error.h"

namespace oar::cpu::matmul {
namespace {

// A provider that lacks the named format multiplies in float32.
const Format* choose(std::span<const Format> formats) {
  const std::string_view wanted = requested_format();
  for (const Format& format : formats) {
    if (!format.is_bfloat16()) continue;
    if (wanted.empty() && format.support() == Support::kFaster) return &format;
    if (format.name != wanted) continue;
    if (format.support() != Support::kAbsent) return &format;
    fail(OAR_UNSUPPORTED,
         "OARLOCK_CPU_MATMUL: expected a kernel that can run in this process, got \"", wanted, '"');
  }
  return nullptr;
}

}  // namespace

std::string_view requested_format() {
  const char* name = std::getenv("OARLOCK_CPU_MATMUL");
  return name != nullptr ? name : "";
}

const Format& Kernels::bfloat16_format() const {
  const Format* chosen = chosen_for_bfloat16.load();
  if (chosen != nullptr) return *chosen;
  const Format* found = choose(formats);
  if (found == nullptr) found = &plain_format(DType::kF32);
  // If another thread has decided meanwhile, its choice stands.
  return chosen_for_bfloat16.compare_exchange_strong(chosen, found) ? *found : *chosen;
}

}  // namespace oar::cpu::matmul
