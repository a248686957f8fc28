// Describes the fields of an op's public option struct, so that code which knows no op in
// particular can check, set and print them. Kernels read the struct itself.
#pragma once

#include <oarlock/options.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oar {

// Room for any op's option struct.
struct OptionValues {
  alignas(8) std::array<std::byte, 128> bytes;

  template <class T>
  T get(size_t offset) const {
    T value;
    std::memcpy(&value, bytes.data() + offset, sizeof value);
    return value;
  }
  template <class T>
  void set(size_t offset, const T& value) {
    std::memcpy(bytes.data() + offset, &value, sizeof value);
  }
};

struct OptionDecl {
  enum class Kind : uint8_t {
    kInteger,          // int64_t, in [lowest, highest]
    kOptionalInteger,  // as kInteger, or else the default value, which stands for "none"
    kFlag,             // int64_t, 0 or 1
    kChoice,           // int64_t, an index into `choices`
    kReal,             // double, in [lowest, highest]
    kOptionalReal,     // as kReal, or else the default value, which stands for "none"
  };

  // What a real option refuses although it lies in the range. NaN lies only in an infinite one.
  enum class Excludes : uint8_t { kNothing, kZero, kNan };

  // Finite in f32, which kernels may compute in.
  static constexpr double kLargest = std::numeric_limits<float>::max();
  static constexpr double kSmallestPositive = std::numeric_limits<float>::min();
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  std::string_view name;
  Kind kind;
  size_t offset;
  double lowest = -kLargest;
  double highest = kLargest;
  Excludes excludes = Excludes::kNothing;
  std::vector<std::string_view> choices = {};
  // For a field that joined a released struct: the plug-in ABI's minor version that brought it.
  std::optional<int32_t> appended_in = {};
  // Its name in messages. A front end sets its own in a copy of the declaration.
  std::string label = std::string(name);
};

// The options that shapes and label ranges depend on. They are found by name.
enum class Shared : uint8_t {
  kAxis,
  kKeepdims,
  kReduction,
  kIgnoreIndex,
  kScores,
  kFirstClass,
  kTotalClasses
};

class OptionsDecl {
 public:
  OptionsDecl() = default;

  template <class Struct>
  OptionsDecl(const Struct& defaults, std::vector<OptionDecl> fields)
      : fields_(std::move(fields)), size_(sizeof(Struct)), first_size_(size_) {
    static_assert(sizeof(Struct) <= sizeof(OptionValues));
    defaults_.set(0, defaults);
    locate_fields();
  }

  const std::vector<OptionDecl>& fields() const { return fields_; }
  std::vector<OptionDecl>& fields() { return fields_; }
  const OptionValues& defaults() const { return defaults_; }

  bool has(Shared option) const { return offset_of(option) != 0; }
  int64_t read(Shared option, const OptionValues& values, int64_t fallback) const {
    return has(option) ? values.get<int64_t>(offset_of(option)) : fallback;
  }

  // The name in messages of the field at this offset.
  const std::string& label(size_t offset) const;
  const std::string& label(Shared option) const { return label(offset_of(option)); }

  // The first field that is newer than this version of the plug-in ABI and is not at its default.
  const OptionDecl* first_newer_than(int32_t abi_minor, const OptionValues& values) const;

  // Lays the caller's struct, which may be null or from an earlier release, over the defaults, and
  // checks every field.
  void import(const void* source, OptionValues& values) const;

 private:
  size_t offset_of(Shared option) const { return shared_offsets_[static_cast<size_t>(option)]; }
  void locate_fields();

  std::vector<OptionDecl> fields_;
  OptionValues defaults_ = {};
  size_t size_ = 0;
  size_t first_size_ = 0;  // of the struct, before any field was appended
  std::array<size_t, 7> shared_offsets_ = {};
};

// These throw unless `value` is in the field's range. An optional field's "none" need not be.
void check_integer(const OptionDecl& field, int64_t value);
void check_real(const OptionDecl& field, double value);

// Copies a public struct that starts with its own size, over the defaults in `target`.
void import_sized_struct(const void* source, std::string_view name, size_t first_size,
                         size_t current_size, void* target);

}  // namespace oar
