#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "base/tensor.h"

namespace oar::python {

// Strides without gaps that keep the order of the tensor's dimensions in memory.
Dims dense_strides_like(const Tensor& tensor);

// Host scratch memory for one call.
class Workspace {
 public:
  explicit Workspace(size_t bytes);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  std::byte* data() { return data_ != nullptr ? data_ : small_.data(); }

 private:
  std::unique_ptr<std::byte[]> large_;  // NOLINT(modernize-avoid-c-arrays): vector would zero it
  std::array<std::byte, 4096> small_;
  std::byte* data_ = nullptr;  // of a larger workspace: large_, or else a cached buffer
};

}  // namespace oar::python
