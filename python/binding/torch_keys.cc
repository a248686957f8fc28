#include "binding/torch_keys.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

// The keys are a c10::TensorImpl's last member, and PyTorch asserts that it has no more words.
constexpr size_t kMostWordsOfATensor = 26;

std::optional<size_t> find_word(const void* memory, size_t count, uint64_t wanted) {
  for (size_t i = 0; i < count; ++i) {
    if (static_cast<const uint64_t*>(memory)[i] == wanted) return i;
  }
  return std::nullopt;
}

}  // namespace

std::optional<uint64_t> TorchKeys::locate(nb::handle tensor) {
  const nb::object ask = nb::module_::import_("torch._C").attr("_dispatch_keys");
  const auto keys = nb::cast<uint64_t>(ask(tensor).attr("raw_repr")());
  if (is_located_) return read(tensor) == keys ? std::optional(keys) : std::nullopt;

  const void* implementation = PyLong_AsVoidPtr(nb::object(tensor.attr("_cdata")).ptr());
  if (implementation == nullptr) throw nb::python_error();
  const auto bytes = nb::cast<size_t>(tensor.type().attr("__basicsize__"));
  const auto pointer =
      find_word(tensor.ptr(), bytes / 8, reinterpret_cast<uintptr_t>(implementation));
  const auto place = pointer ? find_word(implementation, kMostWordsOfATensor, keys) : std::nullopt;
  if (!pointer || !place) return std::nullopt;
  is_located_ = true;
  implementation_word_ = *pointer;
  keys_word_ = *place;
  return keys;
}

}  // namespace oar::python
