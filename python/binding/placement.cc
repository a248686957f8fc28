#include "binding/placement.h"

#include <nanobind/stl/string_view.h>

#include "binding/device_tensor.h"
#include "binding/tuples.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

// Unlike dense_strides(), with the frameworks' stride for a dimension of size 1.
Dims row_major_strides(const Dims& shape) {
  Dims strides = shape;
  uint64_t stride = 1;  // unsigned, as the framework has yet to refuse a size that overflows
  for (int d = shape.size() - 1; d >= 0; --d) {
    strides[d] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

// Tells whether the model is known to have no gaps, so that `empty_like` would copy its strides.
bool has_strides(const View& model, const Dims& dense) {
  const oar_tensor& tensor = *model.tensor();
  if (tensor.strides == nullptr) return false;
  for (int d = 0; d < tensor.ndim; ++d) {
    // A capsule may not have the true stride of a dimension of size 1.
    const bool known = tensor.shape[d] == 1 ? model.framework().exchange_table != nullptr
                                            : tensor.shape[d] > 0 && tensor.strides[d] == dense[d];
    if (!known) return false;
  }
  return true;
}

// What `allocate` would return, without running any Python. Null if that is needed.
nb::object new_array_quickly(const View& model, DType dtype, const Dims& shape,
                             const std::optional<Dims>& strides) {
  const Framework& library = model.framework();
  if (!library.dtypes.is_valid() || model.tensor()->device.type != OAR_DEVICE_CPU) return {};
  const nb::object type = library.dtypes[static_cast<size_t>(dtype)];
  if (library.empty_strided.is_valid() && (!strides || has_strides(model, *strides))) {
    const Dims chosen =
        strides ? Dims(model.tensor()->strides, shape.size()) : row_major_strides(shape);
    return library.empty_strided(to_tuple(shape), to_tuple(chosen), type);
  }
  if (library.empty_row_major.is_valid() && (!strides || *strides == row_major_strides(shape))) {
    return library.empty_row_major(to_tuple(shape), type, library.cpu);
  }
  return {};
}

}  // namespace

void Placement::move_to(const Registry::Table& table) {
  device_.emplace(table.backend().driver.get(), canonical_memory(primary_.tensor()->device));
  stream_ = primary_.current_stream();
}

bool Placement::admit(const View& view) {
  const Framework& library = view.framework();
  if (library.current_stream.is_valid() && library.library == primary_.framework().library) {
    return true;
  }
  if (view.tells_its_stream()) return view.current_stream() == stream_;
  // Such a library, as CuPy and JAX are, may overwrite or reuse the array's memory from a stream
  // that we know nothing of, as soon as the call returns.
  must_wait_ = must_wait_ || !library.on_default_stream;
  return stream_ == nullptr || our_device() != nullptr;
}

// Our own arrays belong to the default stream, whichever one the call runs on.
void Placement::start() const {
  if (const Device* device = our_device()) device->wait_for_stream(stream_, nullptr);
}

void Placement::finish() const {
  if (device_ && must_wait_) return device_->synchronize(stream_);
  if (const Device* device = our_device()) device->wait_for_stream(nullptr, stream_);
}

const Device* Placement::our_device() const {
  return device_ && !primary_.framework().constant.is_valid() ? &*device_ : nullptr;
}

nb::object Placement::new_array(const View& model, DType dtype, const Dims& shape,
                                const std::optional<Dims>& strides) const {
  if (const Device* device = our_device()) {
    return wrap(DeviceTensor(*device, dtype, shape, strides.value_or(dense_strides(shape))));
  }
  if (nb::object array = new_array_quickly(model, dtype, shape, strides); array.is_valid()) {
    return array;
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
