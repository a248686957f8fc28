#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <ostream>

namespace oar {

inline constexpr int kMaxRank = 64;

// A shape or its strides. It never allocates, and touches only the entries in use, because a small
// call builds dozens of these.
// NOLINTBEGIN(cppcoreguidelines-pro-type-member-init)
class Dims {
 public:
  Dims() {}  // NOLINT(modernize-use-equals-default): `= default` would let Dims{} zero the array
  Dims(const int64_t* values, int count) { assign(values, count); }
  Dims(std::initializer_list<int64_t> values)
      : Dims(values.begin(), static_cast<int>(values.size())) {}
  Dims(const Dims& other) : Dims(other.data(), other.size_) {}
  Dims& operator=(const Dims& other) {
    if (this != &other) assign(other.data(), other.size_);
    return *this;
  }
  ~Dims() = default;

  void assign(const int64_t* values, int count) {
    for (size_ = 0; size_ < count; ++size_) values_[size_] = values[size_];
  }
  void push_back(int64_t value) { values_[size_++] = value; }

  int size() const { return size_; }
  const int64_t* data() const { return values_.data(); }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + size_; }
  int64_t operator[](int i) const { return values_[i]; }
  int64_t& operator[](int i) { return values_[i]; }

  // Unsigned, so that huge sizes followed by a 0 give 0 without undefined overflow.
  int64_t product() const {
    uint64_t result = 1;
    for (const int64_t value : *this) result *= static_cast<uint64_t>(value);
    return static_cast<int64_t>(result);
  }

  bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (values_[i] != other.values_[i]) return false;
    }
    return true;
  }

 private:
  int size_ = 0;
  std::array<int64_t, kMaxRank + 1> values_;  // row statistics add a dimension
};
// NOLINTEND(cppcoreguidelines-pro-type-member-init)

inline std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '[';
  for (int i = 0; i < dims.size(); ++i) out << (i > 0 ? ", " : "") << dims[i];
  return out << ']';
}

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

}  // namespace oar
