// The table of formats. A new one is a header like fma-inl.h, and a line in kFormats.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul/kernels.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/matmul/amx-inl.h"
#include "backends/cpu/matmul/bfloat16_dot-inl.h"
#include "backends/cpu/matmul/fma-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

const matmul::Kernels& matmul_kernels() {
  static constexpr std::array kFormats = {
    kAmxFormat,
#if OAR_HAS_BFLOAT16_DOT
    kBFloat16DotFormat,
#endif
    kFmaFormat<float>,
    kFmaFormat<double>,
    kEmulatedFormat
  };
  static constinit const matmul::Kernels kTable = {kFormats, copy_matrix<float>,
                                                   copy_matrix<double>};
  return kTable;
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
decltype(matmul::kKernels) matmul::kKernels = OAR_FOR_EACH_TARGET(matmul_kernels);
}  // namespace oar::cpu
#endif
