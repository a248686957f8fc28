// What other vector code needs of the matrix product that is built for its own instruction set.
#if defined(OAR_CPU_MATMUL_KERNELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_KERNELS_INL_H_
#undef OAR_CPU_MATMUL_KERNELS_INL_H_
#else
#define OAR_CPU_MATMUL_KERNELS_INL_H_
#endif

#include "backends/cpu/matmul/copy-inl.h"
#include "backends/cpu/matmul/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// The width of a strip, in vectors and in columns, for sums of type T.
inline constexpr int kStripVectors = HWY_ARCH_ARM_A64 ? 4 : 2;
template <class T>
inline constexpr int kStrip = kStripVectors* Vec<T>::kLanes;

const matmul::Kernels& matmul_kernels();

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
