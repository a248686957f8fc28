#include "binding/numpy_allocator.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "platform/buffer_cache.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

BufferCache& cache() { return BufferCache::instance(); }

// NumPy's PyDataMem_Handler, version 1. An array remembers the handler that made it.
struct NumpyHandler {
  std::array<char, 127> name;
  uint8_t version;
  void* context;
  void* (*allocate)(void* context, size_t bytes);
  void* (*allocate_zeros)(void* context, size_t count, size_t size);
  void* (*reallocate)(void* context, void* data, size_t bytes);
  void (*release)(void* context, void* data, size_t bytes);
};

// NOLINTBEGIN(cppcoreguidelines-no-malloc): NumPy asks for the functions of C
void* allocate(void* /*context*/, size_t bytes) {
  void* data = cache().take(bytes);
  return data != nullptr ? data : std::malloc(bytes);
}

void* allocate_zeros(void* /*context*/, size_t count, size_t size) {
  return std::calloc(count, size);
}

void* reallocate(void* /*context*/, void* data, size_t bytes) {
  const size_t before = cache().size_of(data);
  if (before == 0) return std::realloc(data, bytes);
  void* moved = std::malloc(bytes);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, data, std::min(before, bytes));
  cache().give_back(data);
  return moved;
}

void release(void* /*context*/, void* data, size_t /*bytes*/) {
  if (!cache().give_back(data)) std::free(data);
}
// NOLINTEND(cppcoreguidelines-no-malloc)

// The part of NumPy's C interface that chooses the handler. Its places in the table never change.
struct NumpyApi {
  PyObject* (*set_handler)(PyObject* handler);
  nb::handle default_handler;
  nb::handle our_handler;
};

NumpyApi find_numpy_api() {
  static NumpyHandler handler = {{"oarlock"},    1,          nullptr, allocate,
                                 allocate_zeros, reallocate, release};
  // The module's name differs between NumPy 1 and 2, and this function is defined in it.
  const nb::object module = nb::module_::import_("numpy").attr("empty").attr("__self__");
  auto** table = static_cast<void**>(nb::cast<nb::capsule>(module.attr("_ARRAY_API")).data());
  return {reinterpret_cast<decltype(NumpyApi::set_handler)>(table[304]),
          *static_cast<PyObject**>(table[306]), nb::capsule(&handler, "mem_handler").release()};
}

NumpyApi numpy_api;

}  // namespace

void import_numpy_api() { numpy_api = find_numpy_api(); }

NumpyOnCache::NumpyOnCache()
    : replaced_(nb::steal(numpy_api.set_handler(numpy_api.our_handler.ptr()))) {
  if (!replaced_.is_valid()) throw nb::python_error();
  if (!replaced_.is(numpy_api.default_handler)) restore();  // a program's own handler stays
}

void NumpyOnCache::restore() const { Py_XDECREF(numpy_api.set_handler(replaced_.ptr())); }

}  // namespace oar::python
