// Devices and their memory in the C++ API. <oarlock/oarlock.hpp> includes this. For streams, use
// the C functions of <oarlock/device.h>.
#ifndef OARLOCK_DEVICE_HPP_
#define OARLOCK_DEVICE_HPP_

#include <oarlock/types.hpp>

namespace oarlock {

inline void load_plugin(const std::string& path) { detail::check(oar_load_plugin(path.c_str())); }

// Such as "cpu", "opencl" or "cuda:1".
inline oar_device find_device(const std::string& name) {
  oar_device device = {};
  detail::check(oar_find_device(name.c_str(), &device));
  return device;
}

// Waits for all of the device's work. Throws if a kernel has met a bad value, such as a label.
inline void synchronize(oar_device device) { detail::check(oar_synchronize(device)); }

// A row-major tensor that owns its memory on a device. It starts without values.
class DeviceTensor : public Tensor {
 public:
  DeviceTensor(oar_device device, oar_dtype dtype, const Shape& shape)
      : element_bytes_(dtype.bits / 8U), memory_(device, bytes_for(shape)) {
    oar_tensor view =
        oar_host_tensor(memory_.handle(), dtype, static_cast<int32_t>(shape.size()), shape.data());
    view.device = device;
    Tensor::operator=(Tensor(view));
  }

  // Each takes a vector, span or array with all of the elements, and returns when it is done with
  // them. 16-bit floats go as any type of their size.
  template <std::ranges::contiguous_range R>
  void upload(const R& elements, void* stream = nullptr) {
    detail::check(oar_upload(memory_.device(), stream, std::ranges::data(elements),
                             memory_.handle(), 0, checked_bytes(elements)));
  }
  template <std::ranges::contiguous_range R>
  void download(R&& elements, void* stream = nullptr) const {
    detail::check(oar_download(memory_.device(), stream, memory_.handle(), 0,
                               checked_bytes(elements), std::ranges::data(elements)));
  }

 private:
  size_t bytes_for(const Shape& shape) const {
    size_t bytes = element_bytes_;
    for (const int64_t size : shape) {
      const auto count = static_cast<size_t>(size);
      if (size < 0 || (size > 0 && bytes > SIZE_MAX / count)) {
        detail::bad_tensor("sizes of 0 or more that fit in memory", std::to_string(size));
      }
      bytes *= count;
    }
    return bytes;
  }

  template <class R>
  size_t checked_bytes(const R& elements) const {
    const auto text = [](size_t count, size_t each) {
      return std::to_string(count) + " elements of " + std::to_string(each) + " bytes";
    };
    const size_t each = sizeof(std::ranges::range_value_t<R>);
    const size_t count = std::ranges::size(elements);
    if (each == element_bytes_ && count * each == memory_.bytes()) return memory_.bytes();
    const size_t expected = element_bytes_ == 0 ? 0 : memory_.bytes() / element_bytes_;
    detail::bad_tensor(text(expected, element_bytes_), text(count, each));
  }

  size_t element_bytes_;
  detail::Memory memory_;
};

}  // namespace oarlock

#endif  // OARLOCK_DEVICE_HPP_
