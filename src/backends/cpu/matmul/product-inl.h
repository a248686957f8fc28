// A product for any instruction: the choice between the two schedules.
#if defined(OAR_CPU_MATMUL_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_PRODUCT_INL_H_
#undef OAR_CPU_MATMUL_PRODUCT_INL_H_
#else
#define OAR_CPU_MATMUL_PRODUCT_INL_H_
#endif

#include "backends/cpu/matmul/narrow-inl.h"
#include "backends/cpu/matmul/tiled-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// See Format::multiply.
template <class Instruction>
void multiply_with(const oar_executor& executor, const MatrixView& a, const MatrixView& b,
                   const MatrixView& c, Store store) {
  if (c.rows == 0 || c.columns == 0) return;
#if HWY_TARGET != HWY_SCALAR
  if (c.columns <= NarrowProduct<Instruction>::kMostColumns && a.columns > 0) {
    return NarrowProduct<Instruction>::multiply(executor, a, b, c, store);
  }
#endif
  TiledProduct<Instruction>::multiply(executor, a, b, c, store);
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
