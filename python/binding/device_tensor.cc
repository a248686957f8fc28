#include "binding/device_tensor.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "api/builtin.h"
#include "base/error.h"
#include "binding/dlpack.h"
#include "binding/tuples.h"
#include "binding/view.h"
#include "layout/copy.h"
#include "layout/overlap.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

template <class Managed>
struct Export {
  Managed managed;
  DeviceTensor owner;
};

// A consumer renames the capsule, and then calls the deleter itself.
template <class Managed>
nb::object to_capsule(const DeviceTensor& tensor) {
  auto shared = std::make_unique<Export<Managed>>(Export<Managed>{{}, tensor});
  const DeviceTensor& owner = shared->owner;
  shared->managed.tensor = {owner.memory->handle(),
                            owner.memory->device().memory(),
                            owner.shape.size(),
                            to_dlpack(owner.dtype),
                            owner.shape.data(),
                            owner.strides.data(),
                            0};
  shared->managed.manager = shared.get();
  shared->managed.deleter = [](Managed* self) {
    delete static_cast<Export<Managed>*>(self->manager);
  };
  PyObject* capsule = PyCapsule_New(&shared->managed, Managed::kCapsuleName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::kCapsuleName) == 0) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kCapsuleName));
    managed->deleter(managed);
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = shared.release();
  return nb::steal(capsule);
}

nb::object share(const DeviceTensor& tensor, bool versioned, uintptr_t stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes a stream as a number
  tensor.memory->device().wait_for_stream(reinterpret_cast<void*>(stream), nullptr);
  return versioned ? to_capsule<dlpack::VersionedTensor>(tensor)
                   : to_capsule<dlpack::LegacyTensor>(tensor);
}

nb::bytearray download(const DeviceTensor& tensor) {
  nb::bytearray host(nullptr, tensor.bytes());
  void* data = host.data();
  const nb::gil_scoped_release released;
  tensor.memory->device().download(nullptr, tensor.memory->handle(), 0, tensor.bytes(), data);
  return host;
}

// Makes `tensor` a view of its copy in `storage`.
void bring_to_host(Tensor& tensor, void* stream, std::vector<std::byte>& storage) {
  const Device device = builtin_registry().device_holding(tensor.device);
  if (device.is_host()) return;
  const std::span<std::byte> bytes = bytes_touched(tensor);
  std::byte* handle = tensor.handle != nullptr ? tensor.handle : bytes.data();
  storage.resize(bytes.size());
  device.download(stream, handle, bytes.data() - handle, bytes.size(), storage.data());
  tensor.data = storage.data() + (tensor.data - bytes.data());
}

DeviceTensor to_device(nb::handle array, std::string_view name) {
  try {
    const Device device = builtin_registry().device_named(name);
    View view;
    view.open_input(array, {.name = "array"}, false);
    Tensor source;
    import_tensor(*view.tensor(), "array", source);
    void* stream = view.current_stream();

    const nb::gil_scoped_release released;
    std::vector<std::byte> downloaded;
    bring_to_host(source, stream, downloaded);
    DeviceTensor result(device, source.dtype, source.shape, dense_strides(source.shape));
    std::vector<std::byte> packed;
    if (!(source.strides == result.strides)) {
      packed.resize(result.bytes());
      const Tensor dense = {packed.data(), {}, source.dtype, source.shape, result.strides};
      copy_on_host(source, dense);
      source = dense;
    }
    device.upload(nullptr, source.data, result.memory->handle(), 0, result.bytes());
    return result;
  } catch (const Error& error) {
    fail(error.status(), "to_device: ", error.what());
  }
}

}  // namespace

DeviceTensor::DeviceTensor(const Device& device, DType element, const Dims& sizes,
                           const Dims& steps)
    : dtype(element),
      shape(sizes),
      strides(steps),
      memory(std::make_shared<Allocation>(device, bytes())) {}

nb::object wrap(DeviceTensor tensor) {
  static const nb::handle wrap_tensor =
      nb::object(nb::module_::import_("oarlock._runtime.array").attr("wrap_device_tensor"))
          .release();
  return wrap_tensor(std::move(tensor));
}

void bind_device_tensor(nb::module_& module) {
  using Self = const DeviceTensor&;
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_prop_ro("dtype", [](Self self) { return name_of(self.dtype); })
      .def_prop_ro("shape", [](Self self) { return to_tuple(self.shape); })
      .def_prop_ro("strides", [](Self self) { return to_tuple(self.strides); })
      .def_prop_ro("device", [](Self self) { return memory_name(self.memory->device().memory()); })
      .def("__dlpack_device__",
           [](Self self) {
             const oar_device memory = self.memory->device().memory();
             return std::pair(memory.type, memory.id);
           })
      .def("share", share)
      .def("download", download);
  module.def("to_device", to_device, nb::arg("array").none(), nb::arg("device"));
}

}  // namespace oar::python
