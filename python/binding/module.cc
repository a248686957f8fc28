// oarlock._core. oarlock/_core.pyi describes what it holds.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <oarlock/oarlock.h>

#include "api/builtin.h"
#include "base/error.h"
#include "binding/cached_arrays.h"
#include "binding/declarations.h"
#include "binding/device_tensor.h"
#include "binding/dlpack.h"
#include "binding/graph.h"
#include "binding/lowering.h"
#include "binding/prepared_head.h"
#include "binding/product.h"
#include "binding/torch_loss.h"
#include "binding/torch_op.h"
#include "conformance/conformance.h"
#include "platform/thread_pool.h"
#include "runtime/driver.h"
#include "runtime/plugin_loader.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* error_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::handle choose(static_cast<PyObject*>(error_type));
    // A path or a plug-in's reason may be in any encoding.
    const std::string text = error.what();
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    PyErr_SetObject(choose(static_cast<int>(error.status()), message).ptr(), message.ptr());
  }
}

std::vector<std::string> provider_names(const Backend& backend) {
  std::vector<std::string> names;
  for (const Provider& provider : backend.providers) names.push_back(provider.name);
  return names;
}

std::vector<std::string_view> supported_dtypes(const Backend& backend, const OpDecl& op) {
  std::vector<std::string_view> names;
  if (backend.providers.empty()) return names;
  const Registry::Table table(backend, backend.providers.front());
  for (const DType dtype : kFloatTypes) {
    if (table.supports(op, dtype)) names.push_back(name_of(dtype));
  }
  return names;
}

void load(const nb::bytes& path) {
  try {
    const std::string text(path.c_str(), path.size());
    if (text.find('\0') != std::string::npos) {
      fail(OAR_INVALID_ARGUMENT, "path: expected a file's path, got one with a null character");
    }
    load_plugin(builtin_registry(), text);
  } catch (const Error& error) {
    fail(error.status(), "load_plugin: ", error.what());
  }
}

void synchronize(const std::optional<std::string>& name) {
  try {
    if (name) return builtin_registry().device_named(*name).synchronize();
    for (const Device& device : builtin_registry().devices_in_use()) device.synchronize();
  } catch (const Error& error) {
    fail(error.status(), "synchronize: ", error.what());
  }
}

void bind_devices(nb::module_& module) {
  using Self = const Backend&;
  nb::class_<Backend>(module, "Device")
      .def_ro("name", &Backend::device)
      .def_ro("description", &Backend::description)
      .def_ro("memory_type", &Backend::memory)
      .def_prop_ro("unavailable", [](Self self) { return why_unavailable(self); })
      .def_prop_ro("device_names",
                   [](Self self) {
                     return self.driver ? self.driver->device_names() : std::vector<std::string>(1);
                   })
      .def_prop_ro("providers", provider_names)
      .def("provider_unavailable",
           [](Self self, size_t index) {
             if (index >= self.providers.size()) throw nb::index_error();
             return why_unavailable(self, index);
           })
      .def("dtypes", supported_dtypes);
  module.def(
      "devices", [] { return builtin_registry().backends(); }, nb::rv_policy::reference);
  module.def("load_plugin", load);
  module.def("synchronize", synchronize, nb::arg("device").none(),
             nb::call_guard<nb::gil_scoped_release>());
}

void bind_check(nb::module_& module) {
  using conformance::OpReport;
  nb::class_<OpReport>(module, "Report")
      .def_ro("op", &OpReport::op)
      .def_prop_ro("dtype", [](const OpReport& report) { return name_of(report.dtype); })
      .def_ro("supported", &OpReport::supported)
      .def_ro("cases", &OpReport::cases)
      .def_ro("declined", &OpReport::declined)
      .def_ro("has_full_bounds", &OpReport::has_full_bounds)
      .def_ro("worst", &OpReport::worst)
      .def_ro("failures", &OpReport::failures);
  module.def(
      "check",
      [](const std::string& device, const std::string& provider, const std::string& op,
         int one_in) {
        return conformance::check(builtin_registry(), {device, provider, op, one_in});
      },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace
}  // namespace oar::python

NB_MODULE(_core, module) {
  using namespace oar::python;
  nb::set_leak_warnings(false);  // the declarations live as long as the process
  nb::object error_type = nb::module_::import_("oarlock._errors").attr("error_type");
  nb::register_exception_translator(translate_error, error_type.release().ptr());

  bind_declarations(module);
  bind_graph(module);
  bind_lowering(module);
  bind_devices(module);
  bind_device_tensor(module);
  bind_check(module);
  bind_torch_op(module);
  bind_torch_loss(module);
  bind_prepared_head(module);
  bind_product(module);
  bind_buffer_cache(module);
  module.attr("version") = oar_version();
  module.attr("max_threads") = oar::kMaxThreads;
  module.def("get_num_threads", oar::pool_threads);
  module.def("set_num_threads", oar::set_pool_threads, nb::call_guard<nb::gil_scoped_release>());
  module.def("relabel_as_bfloat16",
             [](nb::handle capsule) { dlpack::open_capsule(capsule).tensor->dtype = OAR_BF16; });
}
