#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

#include <cstdint>

struct __half {
  uint16_t bits;
};

float __half2float(__half x);
__half __double2half(double x);
inline __half __float2half_rn(float x) { return __double2half(x); }

struct __half2 {
  __half x, y;
};

inline __half2 __floats2half2_rn(float x, float y) { return {__double2half(x), __double2half(y)}; }
__half2 __hmax2(__half2 a, __half2 b);

// NOLINTEND(bugprone-reserved-identifier)
