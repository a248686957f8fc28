// The device's conversions and approximations.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

namespace {

// Rounds to nearest even, to 16 bits of which `fraction` are fraction bits.
uint16_t narrowed(double x, int fraction) {
  if (std::isnan(x)) return 0x7fff;
  const int sign = std::signbit(x) ? 0x8000 : 0;
  const int bias = (1 << (14 - fraction)) - 1;
  const int infinity = (2 * bias + 1) << fraction;
  const int exponent = std::max(std::ilogb(x), 1 - bias);
  if (exponent > bias) return sign | infinity;
  // The leading 1, and any carry, add themselves to the exponent's field.
  const auto digits = static_cast<int>(std::lrint(std::ldexp(std::abs(x), fraction - exponent)));
  return sign | (((exponent + bias - 1) << fraction) + digits);
}

// Ignores a NaN, and takes +0 to be above -0.
template <class Half>
Half larger(Half a, Half b, float (*widen)(Half)) {
  const float x = widen(a);
  const float y = widen(b);
  return std::isnan(x) || y > x || (y == x && std::signbit(x)) ? b : a;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

__half __double2half(double x) { return {narrowed(x, 10)}; }
__nv_bfloat16 __double2bfloat16(double x) { return {narrowed(x, 7)}; }

float __bfloat162float(__nv_bfloat16 x) { return std::bit_cast<float>(uint32_t{x.bits} << 16); }

float __half2float(__half x) {
  const uint32_t magnitude = x.bits & 0x7fffU;
  float value = std::bit_cast<float>((magnitude << 13) + (112U << 23));
  if (magnitude < 0x400) value = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x7c00) value = magnitude == 0x7c00 ? INFINITY : NAN;
  return (x.bits & 0x8000) != 0 ? -value : value;
}

__half2 __hmax2(__half2 a, __half2 b) {
  return {larger(a.x, b.x, __half2float), larger(a.y, b.y, __half2float)};
}

__nv_bfloat162 __hmax2(__nv_bfloat162 a, __nv_bfloat162 b) {
  return {larger(a.x, b.x, __bfloat162float), larger(a.y, b.y, __bfloat162float)};
}

// NOLINTEND(bugprone-reserved-identifier)

// As wrong as PTX allows: up to 2 ULP from the rounded result, either way, but exact at 0.
float emulator::approximate_exp2(float x) {
  const float rounded = std::exp2(x);
  if (rounded < 2 * FLT_MIN) return rounded < FLT_MIN ? 0 : rounded;
  if (x == 0 || !std::isfinite(rounded)) return rounded;
  const uint32_t error = (std::bit_cast<uint32_t>(x) * 2654435761U >> 16) % 5;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(rounded) + error - 2);
}
