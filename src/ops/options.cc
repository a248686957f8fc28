#include "ops/options.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace oar {
namespace {

std::string range_text(const OptionDecl& field) {
  if (field.highest != OptionDecl::kLargest) {
    const bool positive = field.lowest == OptionDecl::kSmallestPositive;
    return concat("a number in ", positive ? "(0" : concat('[', field.lowest), ", ", field.highest,
                  "]");
  }
  if (field.lowest == OptionDecl::kSmallestPositive) return "a positive number in float32's range";
  if (field.lowest == 0) return "a number of 0 or more in float32's range";
  return "a finite number in float32's range";
}

bool is_default(const OptionDecl& field, const OptionValues& values, const OptionValues& defaults) {
  if (field.kind != OptionDecl::Kind::kReal && field.kind != OptionDecl::Kind::kOptionalReal) {
    return values.get<int64_t>(field.offset) == defaults.get<int64_t>(field.offset);
  }
  const auto value = values.get<double>(field.offset);
  const auto usual = defaults.get<double>(field.offset);
  return std::isnan(usual) ? std::isnan(value) : value == usual;
}

void check_choice(const OptionDecl& field, int64_t value) {
  if (value >= 0 && value < std::ssize(field.choices)) return;
  std::vector<std::string> names;
  for (const std::string_view choice : field.choices) {
    names.push_back(concat(names.size(), " (", choice, ")"));
  }
  fail(OAR_INVALID_ARGUMENT, field.label, ": expected ", alternatives(names), ", got ", value);
}

void check_field(const OptionDecl& field, const OptionValues& values,
                 const OptionValues& defaults) {
  const auto integer = values.get<int64_t>(field.offset);
  const auto real = values.get<double>(field.offset);
  switch (field.kind) {
    case OptionDecl::Kind::kInteger: return check_integer(field, integer);
    case OptionDecl::Kind::kOptionalInteger:
      if (!is_default(field, values, defaults)) check_integer(field, integer);
      return;
    case OptionDecl::Kind::kFlag:
      if (integer == 0 || integer == 1) return;
      fail(OAR_INVALID_ARGUMENT, field.label, ": expected 0 or 1, got ", integer);
    case OptionDecl::Kind::kChoice: return check_choice(field, integer);
    case OptionDecl::Kind::kReal: return check_real(field, real);
    case OptionDecl::Kind::kOptionalReal:
      if (!is_default(field, values, defaults)) check_real(field, real);
  }
}

}  // namespace

void OptionsDecl::locate_fields() {
  constexpr std::array kNames = {"axis",   "keepdims",    "reduction",    "ignore_index",
                                 "scores", "first_class", "total_classes"};
  for (const OptionDecl& field : fields_) {
    for (size_t i = 0; i < kNames.size(); ++i) {
      if (field.name == kNames[i]) shared_offsets_[i] = field.offset;
    }
    if (field.appended_in) first_size_ = std::min(first_size_, field.offset);
  }
}

const std::string& OptionsDecl::label(size_t offset) const {
  return std::ranges::find(fields_, offset, &OptionDecl::offset)->label;
}

const OptionDecl* OptionsDecl::first_newer_than(int32_t abi_minor,
                                                const OptionValues& values) const {
  for (const OptionDecl& field : fields_) {
    if (field.appended_in > abi_minor && !is_default(field, values, defaults_)) return &field;
  }
  return nullptr;
}

void OptionsDecl::import(const void* source, OptionValues& values) const {
  values = defaults_;
  if (source == nullptr || size_ == 0) return;
  import_sized_struct(source, "options", first_size_, size_, values.bytes.data());
  for (const OptionDecl& field : fields_) check_field(field, values, defaults_);
}

void check_integer(const OptionDecl& field, int64_t value) {
  const auto real = static_cast<double>(value);
  if (real >= field.lowest && real <= field.highest) return;
  fail(OAR_INVALID_ARGUMENT, field.label, ": expected ", field.lowest,
       field.highest == OptionDecl::kLargest ? " or more" : concat(" to ", field.highest), ", got ",
       value);
}

void check_real(const OptionDecl& field, double value) {
  const auto refuse = [&](std::string_view expected) {
    fail(OAR_INVALID_ARGUMENT, field.label, ": expected ", expected, ", got ", number_text(value));
  };
  if (field.excludes == OptionDecl::Excludes::kZero &&
      std::abs(value) < OptionDecl::kSmallestPositive) {
    refuse("a number that is not 0 in float32");
  }
  if (field.excludes == OptionDecl::Excludes::kNan && std::isnan(value)) refuse("a number");
  const bool takes_anything = std::isinf(field.lowest) && std::isinf(field.highest);
  if (takes_anything || (value >= field.lowest && value <= field.highest)) return;
  refuse(range_text(field));
}

void import_sized_struct(const void* source, std::string_view name, size_t first_size,
                         size_t current_size, void* target) {
  size_t size = 0;
  std::memcpy(&size, source, sizeof size);
  if (size < first_size || size > current_size || size % sizeof size != 0) {
    fail(OAR_INVALID_ARGUMENT, name, ".struct_size: expected ", current_size, ", got ", size,
         size > current_size ? " (a struct that is not initialised, or from a newer Oarlock)"
                             : " (a struct that is not initialised)");
  }
  std::memcpy(target, source, size);
  std::memcpy(target, &current_size, sizeof current_size);
}

}  // namespace oar
