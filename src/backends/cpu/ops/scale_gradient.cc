#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/scale_gradient.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/map/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

struct ScaleBody : LoopBody<3> {
  template <class V>
  static OAR_FORMULA V apply(V x, V upstream, V mask) {
    return zero_if(mask == 0, x * upstream);
  }
};

oar_status scale_gradient(const KernelCall& call) {
  enum { kX, kUpstream, kMask, kY };
  constexpr std::array<int, 3> kInputs = {kX, kUpstream, kMask};
  run_map(call, {kInputs}, {{&kFormula<ScaleBody>, kY}});
  return OAR_OK;
}

void add_scale_gradient(std::vector<Kernel>& kernels) {
  add_map(kernels, "scale_gradient", scale_gradient);
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kScaleGradient = OAR_FOR_EACH_TARGET(add_scale_gradient);
}
#endif
