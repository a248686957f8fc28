// A shape in terms of a call's input sizes, whatever those are.
#pragma once

#include <array>
#include <cstdint>

#include "base/dims.h"

namespace oar {

// A size that an input sets for itself.
inline constexpr int64_t kAnySize = -1;

// Either a fixed number, or one size of an input divided by a number.
struct SymbolicSize {
  static SymbolicSize fixed(int64_t size) { return {-1, 0, size}; }
  static SymbolicSize of(int input, int dim, int64_t divisor = 1) { return {input, dim, divisor}; }

  bool is_fixed() const { return input < 0; }

  int input;
  int dim;
  int64_t number;  // the size if it is fixed, else the divisor
};

// Like Dims, it never allocates and touches only the entries in use.
// NOLINTBEGIN(cppcoreguidelines-pro-type-member-init)
class SymbolicShape {
 public:
  SymbolicShape() {}  // NOLINT(modernize-use-equals-default): that would let {} zero the array

  void push_back(SymbolicSize size) { sizes_[rank_++] = size; }

  const SymbolicSize* begin() const { return sizes_.data(); }
  const SymbolicSize* end() const { return begin() + rank_; }
  int size() const { return rank_; }
  const SymbolicSize& operator[](int dim) const { return sizes_[dim]; }
  SymbolicSize& operator[](int dim) { return sizes_[dim]; }

 private:
  int rank_ = 0;
  std::array<SymbolicSize, kMaxRank + 1> sizes_;  // row statistics add a dimension
};
// NOLINTEND(cppcoreguidelines-pro-type-member-init)

}  // namespace oar
