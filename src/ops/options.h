// Describes the fields of an op's public option struct, so that code which knows no op in
// particular can check, set and print them. Kernels read the struct itself.
#pragma once

#include <oarlock/options.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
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
    kInteger,       // int64_t
    kFlag,          // int64_t, 0 or 1
    kChoice,        // int64_t, an index into `choices`
    kReal,          // double, in [lowest, highest]
    kOptionalReal,  // as kReal, or else the default value, which stands for "none"
  };

  // Finite in f32, which kernels may compute in.
  static constexpr double kLargest = std::numeric_limits<float>::max();
  static constexpr double kSmallestPositive = std::numeric_limits<float>::min();

  std::string_view name;
  Kind kind;
  size_t offset;
  double lowest = -kLargest;
  double highest = kLargest;
  std::vector<std::string_view> choices = {};
};

// The options that shapes and label ranges depend on. They are found by name.
enum class Shared : uint8_t { kAxis, kKeepdims, kReduction, kIgnoreIndex };

class OptionsDecl {
 public:
  OptionsDecl() = default;

  // `first_size` is the struct's size in the release that brought it: give it once the struct
  // grows.
  template <class Struct>
  OptionsDecl(const Struct& defaults, std::vector<OptionDecl> fields,
              size_t first_size = sizeof(Struct))
      : fields_(std::move(fields)), size_(sizeof(Struct)), first_size_(first_size) {
    static_assert(sizeof(Struct) <= sizeof(OptionValues));
    defaults_.set(0, defaults);
    locate_shared();
  }

  const std::vector<OptionDecl>& fields() const { return fields_; }
  const OptionValues& defaults() const { return defaults_; }

  bool has(Shared option) const { return offset_of(option) != 0; }
  int64_t read(Shared option, const OptionValues& values, int64_t fallback) const {
    return has(option) ? values.get<int64_t>(offset_of(option)) : fallback;
  }

  // Lays the caller's struct, which may be null or from an earlier release, over the defaults, and
  // checks every field.
  void import(const void* source, OptionValues& values) const;

 private:
  size_t offset_of(Shared option) const { return shared_offsets_[static_cast<size_t>(option)]; }
  void locate_shared();

  std::vector<OptionDecl> fields_;
  OptionValues defaults_ = {};
  size_t size_ = 0;
  size_t first_size_ = 0;
  std::array<size_t, 4> shared_offsets_ = {};
};

// Throws unless `value` is in the range of this kReal or kOptionalReal field.
void check_real(const OptionDecl& field, double value);

// Copies a public struct that starts with its own size, over the defaults in `target`.
void import_sized_struct(const void* source, std::string_view name, size_t first_size,
                         size_t current_size, void* target);

inline OptionDecl axis_option(size_t offset) {
  return {"axis", OptionDecl::Kind::kInteger, offset};
}

inline OptionDecl choice_option(std::string_view name, size_t offset,
                                std::vector<std::string_view> choices) {
  return {.name = name,
          .kind = OptionDecl::Kind::kChoice,
          .offset = offset,
          .choices = std::move(choices)};
}

inline OptionDecl reduction_option(size_t offset) {
  return choice_option("reduction", offset, {"none", "sum", "mean"});
}

}  // namespace oar
