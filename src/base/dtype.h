#pragma once

#include <oarlock/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace oar {

enum class DType : uint8_t { kF64, kF32, kF16, kBF16, kI64, kI32, kU8, kBool };

inline constexpr std::array kFloatTypes = {DType::kF64, DType::kF32, DType::kF16, DType::kBF16};

constexpr bool is_float(DType dtype) { return dtype <= DType::kBF16; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::kBool; }

constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int8_t, 8> kSizes = {8, 4, 2, 2, 8, 4, 1, 1};
  return kSizes[static_cast<size_t>(dtype)];
}

// The type that arithmetic on `dtype` is done in.
constexpr DType compute_type(DType dtype) {
  return dtype == DType::kF64 ? DType::kF64 : DType::kF32;
}

std::string_view name_of(DType dtype);
// Names any DLPack type, for messages about the ones we don't take.
std::string name_of(oar_dtype dtype);

std::optional<DType> from_dlpack(oar_dtype dtype);
oar_dtype to_dlpack(DType dtype);

// One element at a time, for scalars, messages and the reference. Stores round to nearest even.
double load_element(const void* address, DType dtype);
int64_t load_integer(const void* address, DType dtype);
void store_element(void* address, DType dtype, double value);

// `value` as it reads back from an element of a float type.
double rounded_to(DType dtype, double value);

}  // namespace oar
