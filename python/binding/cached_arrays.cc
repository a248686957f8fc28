#include "binding/cached_arrays.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "platform/buffer_cache.h"
#include "platform/pages.h"
#include "runtime/memory_type.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

BufferCache& cache() { return BufferCache::instance(); }

// The start of c10::StorageImpl. A storage made by DLPack or `from_blob` can never be resized, and
// `StorageImpl::set_data_ptr` is inline, so we do that function's work on an ordinary storage.
struct StorageStart {
  const void* virtual_table;
  uint64_t reference_counts;
  void* data;
  void (*deleter)(void* context);
  void* context;
  uint64_t device;
  size_t bytes;
};

// Exchanges a new storage's memory, which is `bytes` bytes at `data`, for a cached buffer.
bool move_storage_to_cache(void* storage, std::byte* data, size_t bytes) {
  StorageStart start = {};
  std::memcpy(&start, storage, sizeof start);
  // A release that lays the class out in another way fails this test, and keeps its own memory.
  if (start.data != data || start.context != data || start.bytes != bytes) return false;
  std::byte* buffer = cache().take(bytes);
  if (buffer == nullptr) return false;
  auto& fields = *static_cast<StorageStart*>(storage);
  fields.data = fields.context = buffer;
  fields.deleter = [](void* context) { cache().give_back(context); };
  start.deleter(start.context);
  return true;
}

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

// While one exists, the large arrays that NumPy makes on this thread get cached buffers.
class NumpyOnCache {
 public:
  NumpyOnCache() : replaced_(nb::steal(numpy_api.set_handler(numpy_api.our_handler.ptr()))) {
    if (!replaced_.is_valid()) throw nb::python_error();
    if (!replaced_.is(numpy_api.default_handler)) restore();  // a program's own handler stays
  }
  NumpyOnCache(const NumpyOnCache&) = delete;
  NumpyOnCache& operator=(const NumpyOnCache&) = delete;
  ~NumpyOnCache() { restore(); }

 private:
  void restore() const { Py_XDECREF(numpy_api.set_handler(replaced_.ptr())); }

  nb::object replaced_;
};

// Returns the array to use in the place of the view's, which may be the same object, or else null.
nb::object on_cached_buffer(const View& view, size_t bytes) {
  if (!cache().is_better_than(view.data(), bytes)) return {};
  const Framework& framework = view.framework();
  if (framework.remake_with_numpy.is_valid()) {
    const NumpyOnCache scope;
    return framework.remake_with_numpy(view.object());
  }
  const nb::object address = framework.storage_address(view.object());
  const bool moved = !address.is_none() &&
                     move_storage_to_cache(PyLong_AsVoidPtr(address.ptr()), view.data(), bytes);
  return moved ? nb::borrow(view.object()) : nb::object();
}

}  // namespace

void avoid_fresh_pages(View& view, const OperandDecl& operand) {
  const oar_tensor& tensor = *view.tensor();
  size_t bytes = tensor.dtype.bits / 8;
  for (int d = 0; d < tensor.ndim; ++d) bytes *= tensor.shape[d];
  if (bytes < kLargeBlockBytes || !is_host_memory(tensor.device)) return;
  if (const nb::object array = on_cached_buffer(view, bytes); array.is_valid()) {
    view.open_new(array, operand);
  }
  if (cache().size_of(view.data()) == 0) advise_huge_pages(view.data(), bytes);
}

void bind_buffer_cache(nb::module_& module) {
  numpy_api = find_numpy_api();
  using Released = nb::call_guard<nb::gil_scoped_release>;
  module.def("get_cache_bytes", [] { return cache().idle_bytes(); });
  module.def("get_cache_limit", [] { return cache().limit(); });
  module.def(
      "set_cache_limit", [](size_t bytes) { cache().set_limit(bytes); }, Released());
  module.def(
      "clear_cache", [] { cache().clear(); }, Released());
  module.def("avoid_fresh_pages", [](nb::handle array) {
    const OperandDecl operand = {.name = "array"};
    View view;
    view.open_new(array, operand);
    avoid_fresh_pages(view, operand);
    return nb::borrow(view.object());
  });
  cache();  // made now, so that no fork can come while another thread is making it
}

}  // namespace oar::python
