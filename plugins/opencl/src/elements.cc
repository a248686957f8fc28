#include "elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

namespace oar::opencl {
namespace {

double value_of_f16(int64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const int fraction = static_cast<int>(bits & 1023);
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

}  // namespace

int32_t type_of(oar_dtype dtype) {
  const std::array<std::pair<oar_dtype, int32_t>, 8> known = {{{OAR_F32, kF32},
                                                               {OAR_F16, kF16},
                                                               {OAR_BF16, kBF16},
                                                               {OAR_F64, kF64},
                                                               {OAR_I64, kI64},
                                                               {OAR_I32, kI32},
                                                               {OAR_U8, kU8},
                                                               {OAR_BOOL, kBool}}};
  for (const auto& [candidate, type] : known) {
    if (candidate.code == dtype.code && candidate.bits == dtype.bits) return type;
  }
  return kAbsent;
}

double value_of(int32_t type, int64_t bits) {
  switch (type) {
    case kF64: return std::bit_cast<double>(bits);
    case kF32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case kBF16: return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
    case kF16: return value_of_f16(bits);
    default: return static_cast<double>(bits);
  }
}

double rounded_to(int32_t type, double value) {
  if (type == kF32) return static_cast<float>(value);
  if ((type != kF16 && type != kBF16) || !std::isnormal(value)) return value;
  const int highest_exponent = type == kF16 ? 15 : 127;
  const int exponent = std::max(std::ilogb(value), 1 - highest_exponent);
  const double ulp = std::ldexp(1.0, exponent - (type == kF16 ? 10 : 7));
  const double rounded = std::nearbyint(value / ulp) * ulp;
  return std::abs(rounded) < std::ldexp(2.0, highest_exponent) ? rounded : value * INFINITY;
}

}  // namespace oar::opencl
