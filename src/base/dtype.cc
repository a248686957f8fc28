#include "base/dtype.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace oar {
namespace {

struct Description {
  std::string_view name;
  oar_dtype dlpack;
};

constexpr std::array<Description, 8> kDescriptions = {{
    {"float64", {2, 64, 1}},
    {"float32", {2, 32, 1}},
    {"float16", {2, 16, 1}},
    {"bfloat16", {4, 16, 1}},
    {"int64", {0, 64, 1}},
    {"int32", {0, 32, 1}},
    {"uint8", {1, 8, 1}},
    {"bool", {6, 8, 1}},
}};

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

// A 16-bit float with kFraction fraction bits: 10 for f16, 7 for bf16.
template <int kFraction>
struct Narrow {
  static constexpr int kOne = 1 << kFraction;
  static constexpr int kInfinity = 0x7FFF & -kOne;
  static constexpr int kMinExponent = 2 - (1 << (14 - kFraction));

  static double decode(uint16_t bits) {
    const int magnitude = bits & 0x7FFF;
    if (magnitude > kInfinity) return std::numeric_limits<double>::quiet_NaN();
    const int binade = std::max(magnitude / kOne - 1, 0);
    const double value = magnitude == kInfinity ? std::numeric_limits<double>::infinity()
                                                : std::ldexp(magnitude - binade * kOne,
                                                             binade + kMinExponent - kFraction);
    return bits == magnitude ? value : -value;
  }

  // Straight from double: going through float would round twice.
  static uint16_t encode(double value) {
    if (std::isnan(value)) return kInfinity | (kOne / 2);
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return static_cast<uint16_t>(sign | kInfinity);
    const int exponent = value == 0 ? kMinExponent : std::max(std::ilogb(value), kMinExponent);
    const double steps = std::ldexp(std::abs(value), kFraction - exponent);
    int nearest = static_cast<int>(steps);
    const double rest = steps - nearest;
    if (rest > 0.5 || (rest == 0.5 && nearest % 2 == 1)) ++nearest;
    return static_cast<uint16_t>(sign |
                                 std::min((exponent - kMinExponent) * kOne + nearest, kInfinity));
  }
};

using Float16 = Narrow<10>;
using BFloat16 = Narrow<7>;

}  // namespace

std::string_view name_of(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].name; }

std::string name_of(oar_dtype dtype) {
  if (const auto known = from_dlpack(dtype)) return std::string(name_of(*known));
  constexpr std::array kKinds = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  const int bits = dtype.bits;
  const std::string element = dtype.code < kKinds.size()
                                  ? concat(kKinds[dtype.code], bits)
                                  : concat("DLPack type ", int{dtype.code}, " of ", bits, " bits");
  return dtype.lanes == 1 ? element : concat(element, " in ", dtype.lanes, " lanes");
}

std::optional<DType> from_dlpack(oar_dtype dtype) {
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    const oar_dtype known = kDescriptions[i].dlpack;
    if (known.code == dtype.code && known.bits == dtype.bits && known.lanes == dtype.lanes) {
      return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

oar_dtype to_dlpack(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].dlpack; }

double load_element(const void* address, DType dtype) {
  switch (dtype) {
    case DType::kF64: return read<double>(address);
    case DType::kF32: return read<float>(address);
    case DType::kF16: return Float16::decode(read<uint16_t>(address));
    case DType::kBF16: return BFloat16::decode(read<uint16_t>(address));
    default: return static_cast<double>(load_integer(address, dtype));
  }
}

int64_t load_integer(const void* address, DType dtype) {
  switch (dtype) {
    case DType::kI64: return read<int64_t>(address);
    case DType::kI32: return read<int32_t>(address);
    case DType::kBool: return read<uint8_t>(address) != 0 ? 1 : 0;
    default: return read<uint8_t>(address);
  }
}

void store_element(void* address, DType dtype, double value) {
  switch (dtype) {
    case DType::kF64: return write(address, value);
    case DType::kF32: return write(address, static_cast<float>(value));
    case DType::kF16: return write(address, Float16::encode(value));
    case DType::kBF16: return write(address, BFloat16::encode(value));
    case DType::kI64: return write(address, static_cast<int64_t>(value));
    case DType::kI32: return write(address, static_cast<int32_t>(value));
    case DType::kU8:
    case DType::kBool: return write(address, static_cast<uint8_t>(value));
  }
}

double rounded_to(DType dtype, double value) {
  uint64_t element = 0;
  store_element(&element, dtype, value);
  return load_element(&element, dtype);
}

}  // namespace oar
