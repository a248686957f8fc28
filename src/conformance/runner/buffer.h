#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace oar::conformance {

enum class Layout : uint8_t {
  kDense,
  kMisaligned,  // dense, one element past a 64-byte boundary
  kSliced,      // a gap after every dimension, so that none merge
  kTransposed,  // the first dimension is the innermost
  kStrided,     // every second element
  kReversed,    // negative strides
  kRepeated,    // stride 0 in the first dimension; for inputs only
  kConstant,    // stride 0 in every dimension; for inputs only
};

inline constexpr int kLayoutCount = 8;
constexpr bool overlaps_itself(Layout layout) { return layout >= Layout::kRepeated; }
std::string_view name_of(Layout layout);

// A host tensor between guard zones. All of its memory starts as filler, which is NaN in every
// float type. Indices count elements in row-major order.
class Buffer {
 public:
  Buffer(DType dtype, const Dims& shape, Layout layout = Layout::kDense);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  const oar_tensor* view() const { return &view_; }
  const Tensor& tensor() const { return tensor_; }
  DType dtype() const { return tensor_.dtype; }
  Layout layout() const { return layout_; }
  int64_t size() const { return std::ssize(offsets_); }

  double get(int64_t i) const { return load_element(tensor_.data + offsets_[i], dtype()); }
  void set(int64_t i, double value) { store_element(tensor_.data + offsets_[i], dtype(), value); }
  std::vector<double> values() const;
  void assign(std::span<const double> values);

  // Guard zones and gaps included.
  const std::vector<std::byte>& memory() const { return memory_; }
  std::vector<std::byte>& memory() { return memory_; }
  bool holds_filler(int64_t i) const;
  bool surroundings_intact() const;

 private:
  Layout layout_;
  Tensor tensor_;
  oar_tensor view_;
  std::vector<int64_t> offsets_;  // in bytes
  std::vector<std::byte> memory_;
};

// An op's operands in declared order, null where absent.
using Operands = std::vector<std::shared_ptr<Buffer>>;

std::vector<const oar_tensor*> views_of(const Operands& operands);

}  // namespace oar::conformance
