// Prints the best x86 instruction set of the machine that builds Oarlock.
#include <cstdio>

#include "platform/cpu_features.h"

int main() {
  const oar::CpuFeatures features = oar::detect_cpu_features();
  std::fputs(features.avx512 ? "avx512" : features.avx2 ? "avx2" : "baseline", stdout);
}
