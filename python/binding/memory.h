#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "base/tensor.h"

namespace oar::python {

// Strides without gaps that keep the order of the tensor's dimensions in memory.
Dims dense_strides_like(const Tensor& tensor);

// Asks for huge pages under a large block that is about to be written for the first time, whose
// page faults would otherwise cost more than the arithmetic.
void advise_huge_pages(std::byte* data, size_t bytes);

// Host scratch memory for one call.
class Workspace {
 public:
  explicit Workspace(size_t bytes);

  std::byte* data() { return large_ != nullptr ? large_.get() : small_.data(); }

 private:
  std::unique_ptr<std::byte[]> large_;  // NOLINT(modernize-avoid-c-arrays): vector would zero it
  std::array<std::byte, 4096> small_;
};

}  // namespace oar::python
