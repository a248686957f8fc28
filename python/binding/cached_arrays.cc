#include "binding/cached_arrays.h"

#include "binding/numpy_allocator.h"
#include "binding/torch_storage.h"
#include "platform/buffer_cache.h"
#include "platform/pages.h"
#include "runtime/memory_type.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

BufferCache& cache() { return BufferCache::instance(); }

// Returns the array to use in the place of the view's, which may be the same object, or else null.
nb::object on_cached_buffer(const View& view, size_t bytes) {
  if (!cache().is_better_than(view.data(), bytes)) return {};
  const Framework& framework = view.framework();
  if (framework.remake_with_numpy.is_valid()) {
    const NumpyOnCache scope;
    return framework.remake_with_numpy(view.object());
  }
  if (!framework.storage_address.is_valid()) return {};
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
  if (!is_fresh(view.data(), bytes)) return;
  if (const nb::object array = on_cached_buffer(view, bytes); array.is_valid()) {
    view.open_new(array, operand);
  }
  if (cache().size_of(view.data()) == 0) advise_huge_pages(view.data(), bytes);
}

void bind_buffer_cache(nb::module_& module) {
  import_numpy_api();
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
