// Prepares the factors of the bfloat16 formats, whose instructions take two neighbours along the
// depth as one 32-bit word.
//
// Both functions take a matrix of any float type and layout, and round to nearest even. They are
// fastest for bfloat16 and float32 with dense rows or dense columns.
#if defined(OAR_CPU_MATMUL_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_PAIRS_INL_H_
#undef OAR_CPU_MATMUL_PAIRS_INL_H_
#else
#define OAR_CPU_MATMUL_PAIRS_INL_H_
#endif

#include "backends/cpu/matmul/matrix_view.h"
#include "backends/cpu/simd/vec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// For a right factor: `to` is a range of a matrix of pairs. An odd last row is paired with zeros.
void pack_pairs(const MatrixView& from, const MatrixView& to);

// For a block of a left factor: writes dense rows, with a 0 after each if their length is odd. Each
// row of `to` must be aligned to 4 bytes.
void read_bfloat16(const MatrixView& from, uint16_t* to, int64_t to_stride);

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
