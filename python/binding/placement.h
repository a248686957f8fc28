#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "binding/view.h"
#include "runtime/registry.h"

namespace oar::python {

// Makes a call's new arrays beside its primary input: in the same memory, and where that input's
// library can make them there, of the same kind.
class Placement {
 public:
  explicit Placement(const View& primary) : primary_(primary) {}

  // For a primary input that is not in host memory, but on the device that `table` belongs to.
  void move_to(const Registry::Table& table);

  bool on_host() const { return !device_; }
  void* stream() const { return stream_; }
  // Prepares for the use of an array on the device. Returns false if its library's work cannot be
  // ordered with ours.
  bool admit(const View& view);

  // Call these just before and after queuing the call's work, even if that fails. They order it
  // with the work of the arrays' libraries, and need no GIL.
  void start() const;
  void finish() const;

  // `strides` are those that keep the memory order of `model`, an array of the primary's library.
  nanobind::object new_array(const View& model, DType dtype, const Dims& shape,
                             const std::optional<Dims>& strides = std::nullopt) const;
  // A Python number as an array on the device.
  nanobind::object constant(const View& number) const;

 private:
  // Null, unless a library without `constant` leaves its device's memory to us.
  const Device* our_device() const;

  const View& primary_;
  std::optional<Device> device_;
  void* stream_ = nullptr;
  bool must_wait_ = false;
};

}  // namespace oar::python
