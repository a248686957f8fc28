// The float32 and float64 formats, whose instruction is a fused multiply-add.
#if defined(OAR_CPU_MATMUL_FMA_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_FMA_INL_H_
#undef OAR_CPU_MATMUL_FMA_INL_H_
#else
#define OAR_CPU_MATMUL_FMA_INL_H_
#endif

#include "backends/cpu/matmul/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// An Instruction, as blocks-inl.h describes it.
template <class T>
struct Fma {
  using Sum = T;
  static constexpr DType kInput = kDTypeOf<T>;
  static constexpr int kTerms = 1;

  static HWY_INLINE Vec<T> add_products(Vec<T> a, T b, Vec<T> sums) {
    return mul_add(a, Vec<T>(b), sums);
  }

  static void read_rows(const MatrixView& from, T* to, int64_t stride) {
    read_matrix(from, to, stride);
  }
  static void read_columns(const MatrixView& from, T* to, int64_t stride) {
    read_matrix(from.transposed(), to, stride);
  }

  static void pack(const MatrixView& from, const MatrixView& to) {
    // Copies run along rows, so a single column is faster as one long row.
    if (to.columns == 1) return copy_matrix<T>(from.transposed(), to.transposed());
    copy_matrix<T>(from, to);
  }
};

template <class T>
inline constexpr matmul::Format kFmaFormat = {.name = "fma",
                                              .input = kDTypeOf<T>,
                                              .sum = kDTypeOf<T>,
                                              .strip = kStrip<T>,
                                              .pack = Fma<T>::pack,
                                              .multiply = multiply_with<Fma<T>>};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
