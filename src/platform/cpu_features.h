// Which instruction sets this process may use.
#pragma once

namespace oar {

// A set counts only if the processor has every extension that our kernels for it are compiled with,
// and the operating system saves its registers.
struct CpuFeatures {
  bool avx2 = false;    // with FMA, F16C, BMI and BMI2
  bool avx512 = false;  // F, CD, VL, DQ and BW, on top of avx2
  // The matrix units. Whoever uses them must also ask the operating system for their registers.
  bool amx_bf16 = false;
  // Dot products of bfloat16 pairs: AVX512_BF16 on top of avx512, or on Arm under Linux FEAT_BF16.
  bool bfloat16_dot = false;
  // Whether they have twice the rate of float32 multiply-adds. On Intel's and Apple's processors
  // they have about half of it.
  bool bfloat16_dot_is_fast = false;
};

CpuFeatures detect_cpu_features();

}  // namespace oar
