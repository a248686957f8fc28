// Which x86 instruction sets this process may use.
#pragma once

namespace oar {

// A set counts only if the processor has every extension that our kernels for it are compiled with,
// and the operating system saves its registers. All are false on other architectures.
struct CpuFeatures {
  bool avx2 = false;    // with FMA, F16C, BMI and BMI2
  bool avx512 = false;  // F, CD, VL, DQ and BW, on top of avx2
  // The matrix units. Whoever uses them must also ask the operating system for their registers.
  bool amx_bf16 = false;
};

CpuFeatures detect_cpu_features();

}  // namespace oar
