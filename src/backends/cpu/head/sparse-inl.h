// The vector code of the sampled backward pass. engine.h says what each function does.
#if defined(OAR_CPU_HEAD_SPARSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_SPARSE_INL_H_
#undef OAR_CPU_HEAD_SPARSE_INL_H_
#else
#define OAR_CPU_HEAD_SPARSE_INL_H_
#endif

#include "backends/cpu/head/engine.h"
#include "backends/cpu/simd/vec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T>
struct Sparse {
  static void sample(const MatrixView& strip, int64_t first_class,
                     std::span<const head::Token> tokens, const MatrixView& class_sums,
                     const MatrixView& residuals);
  static void add_by_class(const MatrixView& strip, const MatrixView& token_rows,
                           const MatrixView& sums);
  static void add_by_token(const MatrixView& strip, const MatrixView& class_rows,
                           const MatrixView& sums);
  static void add_multiple(double factor, const MatrixView& row, const MatrixView& sum);
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
