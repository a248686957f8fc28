#include "binding/placement.h"

#include <nanobind/stl/string_view.h>

#include "binding/device_tensor.h"
#include "binding/tuples.h"

namespace nb = nanobind;

namespace oar::python {

void Placement::move_to(const Registry::Table& table) {
  device_.emplace(table.backend().driver.get(), canonical_memory(primary_.tensor()->device));
  stream_ = primary_.current_stream();
}

bool Placement::shares_stream_with(const View& view) const {
  return view.framework().library == primary_.framework().library ||
         view.current_stream() == stream_;
}

const Device* Placement::our_device() const {
  return device_ && !primary_.framework().constant.is_valid() ? &*device_ : nullptr;
}

nb::object Placement::new_array(const View& model, DType dtype, const Dims& shape,
                                const std::optional<Dims>& strides) const {
  if (const Device* device = our_device()) {
    return wrap(DeviceTensor(*device, dtype, shape, strides.value_or(dense_strides(shape))));
  }
  return primary_.framework().allocate(model.object(), name_of(dtype), to_tuple(shape),
                                       strides ? to_tuple(*strides) : nb::none());
}

nb::object Placement::constant(const View& number) const {
  const oar_tensor& value = *number.tensor();
  const bool integer = from_dlpack(value.dtype) == DType::kI64;
  // Not float64 without need: some devices lack it.
  const bool wide = from_dlpack(primary_.tensor()->dtype) == DType::kF64;
  const DType dtype = integer ? DType::kI64 : (wide ? DType::kF64 : DType::kF32);
  const Device* device = our_device();
  if (device == nullptr) {
    return primary_.framework().constant(primary_.object(), number.object(), name_of(dtype));
  }
  float narrow = 0;
  if (dtype == DType::kF32) store_element(&narrow, dtype, load_element(value.data, DType::kF64));
  DeviceTensor tensor(*device, dtype, {}, {});
  device->upload(stream_, dtype == DType::kF32 ? &narrow : value.data, tensor.memory->handle(), 0,
                 tensor.bytes());
  return wrap(std::move(tensor));
}

}  // namespace oar::python
