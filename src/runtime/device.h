// One device's memory and streams. Every function throws Error.
#pragma once

#include <cstddef>

#include "base/tensor.h"

namespace oar {

class Driver;

class Device {
 public:
  // A null `driver` means the host.
  Device(Driver* driver, oar_device memory);

  oar_device memory() const { return memory_; }
  bool is_host() const { return memory_.type == OAR_DEVICE_CPU; }
  Driver& driver() const { return *driver_; }

  void* allocate(size_t bytes) const;
  void free(void* handle) const;
  void upload(void* stream, const void* host, void* handle, uint64_t offset, size_t bytes) const;
  void download(void* stream, void* handle, uint64_t offset, size_t bytes, void* host) const;

  bool copies_tensors() const;
  // `source` broadcasts to `target`.
  void copy(void* stream, const Tensor& source, const Tensor& target) const;

  void* create_stream() const;
  void destroy_stream(void* stream) const;
  void wait_for_stream(void* stream, void* other) const;
  void synchronize() const;
  void synchronize(void* stream) const;

  // Throws for a bad value that a finished kernel has met, once.
  void report_fault() const;

 private:
  Driver* driver_;
  oar_device memory_;
};

class Allocation {
 public:
  Allocation(Device device, size_t bytes) : device_(device), handle_(device.allocate(bytes)) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  const Device& device() const { return device_; }
  void* handle() const { return handle_; }

 private:
  Device device_;
  void* handle_;
};

}  // namespace oar
