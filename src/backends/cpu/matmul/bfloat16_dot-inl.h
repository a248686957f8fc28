// The format for processors whose vectors multiply pairs of bfloat16 and add both products to a
// float32: VDPBF16PS on x86, and BFDOT on Arm. Both treat subnormal numbers as 0. BFDOT also rounds
// to odd, which can lose a whole ULP in one addition, but does not drift in either direction.
#if defined(OAR_CPU_MATMUL_BFLOAT16_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_BFLOAT16_DOT_INL_H_
#undef OAR_CPU_MATMUL_BFLOAT16_DOT_INL_H_
#else
#define OAR_CPU_MATMUL_BFLOAT16_DOT_INL_H_
#endif

#include "backends/cpu/matmul/pairs-inl.h"
#include "backends/cpu/matmul/product-inl.h"
#include "platform/cpu_features.h"

#undef OAR_HAS_BFLOAT16_DOT
#define OAR_HAS_BFLOAT16_DOT (HWY_TARGET == HWY_AVX3 || HWY_TARGET == OAR_HWY_NEON)

#if OAR_HAS_BFLOAT16_DOT
HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// An Instruction, as blocks-inl.h describes it.
struct BFloat16Dot {
  using Sum = float;
  static constexpr DType kInput = DType::kBF16;
  static constexpr int kTerms = 2;

  // Written in assembly because Highway before 1.2 lacks the instruction, and because an intrinsic
  // would need all the code around it to be compiled once more, for a target of its own.
  static HWY_INLINE Vec<float> add_products(Vec<float> a, float b, Vec<float> sums) {
    auto result = sums.raw.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(a.raw.raw), "v"(Vec<float>(b).raw.raw));
#else
    // bfdot %0.4s, %1.8h, %2.2h[0]. Clang 14 cannot be told to accept that in a file that is
    // compiled for any processor. So it is encoded here, with a symbol for each register's number.
    asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,"
        "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".set .Lnumber_of_v\\n, \\n\n"
        ".endr\n"
        ".inst 0x4F40F000 | (.Lnumber_of_%2 << 16) | (.Lnumber_of_%1 << 5) | .Lnumber_of_%0"
        : "+w"(result)
        : "w"(a.raw.raw), "w"(b));
#endif
    sums.raw.raw = result;
    return sums;
  }

  static void read_rows(const MatrixView& from, float* to, int64_t stride) {
    read_bfloat16(from, reinterpret_cast<uint16_t*>(to), 2 * stride);
  }
  static void read_columns(const MatrixView& from, float* to, int64_t stride) {
    pack_pairs(from.transposed(), MatrixView::in_pairs(reinterpret_cast<std::byte*>(to),
                                                       from.columns, from.rows, stride));
  }

  static matmul::Support support() {
    const CpuFeatures features = detect_cpu_features();
    if (!features.bfloat16_dot) return matmul::Support::kAbsent;
    return features.bfloat16_dot_is_fast ? matmul::Support::kFaster : matmul::Support::kSlower;
  }
};

inline constexpr matmul::Format kBFloat16DotFormat = {
    .name = HWY_TARGET == HWY_AVX3 ? "avx512_bf16" : "neon_bf16",
    .input = DType::kBF16,
    .sum = DType::kF32,
    .strip = kStrip<float>,
    .speedup = 2,
    .support = BFloat16Dot::support,
    .pack = pack_pairs,
    .multiply = multiply_with<BFloat16Dot>};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
