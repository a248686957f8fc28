#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

#include <cstdint>

struct __nv_bfloat16 {
  uint16_t bits;
};

float __bfloat162float(__nv_bfloat16 x);
__nv_bfloat16 __double2bfloat16(double x);
inline __nv_bfloat16 __float2bfloat16_rn(float x) { return __double2bfloat16(x); }

struct __nv_bfloat162 {
  __nv_bfloat16 x, y;
};

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {__double2bfloat16(x), __double2bfloat16(y)};
}

__nv_bfloat162 __hmax2(__nv_bfloat162 a, __nv_bfloat162 b);

// NOLINTEND(bugprone-reserved-identifier)
