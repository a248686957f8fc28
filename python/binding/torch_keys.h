#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace oar::python {

// Reads a tensor's dispatch keys: the 64 bits from which PyTorch's dispatcher learns its device and
// layout, and whether it is a wrapper, a lazy negation or an inference tensor. Asking for them in
// Python takes longer than a small kernel, so this finds out where they lie and reads them there.
class TorchKeys {
 public:
  // Asks PyTorch, and finds where its answer lies. Returns nothing if it is not to be found.
  std::optional<uint64_t> locate(nanobind::handle tensor);

  // Returns nothing until `locate` has succeeded.
  std::optional<uint64_t> read(nanobind::handle tensor) const {
    if (!is_located_) return std::nullopt;
    const auto* implementation = reinterpret_cast<const uint64_t* const*>(tensor.ptr());
    return implementation[implementation_word_][keys_word_];
  }

 private:
  bool is_located_ = false;
  size_t implementation_word_ = 0;  // of the Python object, which points to a c10::TensorImpl
  size_t keys_word_ = 0;            // of that
};

}  // namespace oar::python
