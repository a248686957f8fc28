#include "device.h"

#include <array>
#include <cstdlib>

namespace oar::opencl {

void Device::start() {
  const std::scoped_lock lock(mutex_);
  if (default_queue_) return;
  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(hardware.platform), 0};
  context_.reset(
      OAR_CL_CREATE(clCreateContext, properties.data(), 1, &hardware.device, nullptr, nullptr));
  default_queue_.reset(OAR_CL_CREATE(clCreateCommandQueue, context_.get(), hardware.device, 0));
}

cl_context Device::context() {
  start();
  return context_.get();
}

cl_command_queue Device::default_queue() {
  start();
  return default_queue_.get();
}

Kernels& Device::kernels_in(cl_context context) {
  const std::scoped_lock lock(mutex_);
  // Retain the context. Otherwise a later one could be created at the same address, and would be
  // given this one's kernels.
  if (!kernels_.contains(context)) OAR_CL(clRetainContext, context);
  return kernels_.try_emplace(context, hardware, context).first->second;
}

Queue::Queue(Device& owner, void* stream)
    : device(owner),
      handle(stream == nullptr ? device.default_queue() : static_cast<cl_command_queue>(stream)),
      context(OAR_CL_INFO(cl_context, clGetCommandQueueInfo, handle, CL_QUEUE_CONTEXT)) {
  if (stream == nullptr) return;
  cl_device_id actual = OAR_CL_INFO(cl_device_id, clGetCommandQueueInfo, handle, CL_QUEUE_DEVICE);
  if (actual != device.hardware.device) {
    throw Error(OAR_INVALID_ARGUMENT, "stream: expected a queue of the tensors' device (" +
                                          device.hardware.name + "), got one of another (" +
                                          OAR_CL_TEXT(clGetDeviceInfo, actual, CL_DEVICE_NAME) +
                                          ')');
  }
  out_of_order_ = (OAR_CL_INFO(cl_command_queue_properties, clGetCommandQueueInfo, handle,
                               CL_QUEUE_PROPERTIES) &
                   CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
}

void Queue::keep_order() const {
  if (out_of_order_) OAR_CL(clEnqueueBarrierWithWaitList, handle, 0, nullptr, nullptr);
}

cl_mem Queue::buffer(void* memory, uint64_t offset, uint64_t bytes) const {
  auto* given = static_cast<cl_mem>(memory);
  if (OAR_CL_INFO(cl_context, clGetMemObjectInfo, given, CL_MEM_CONTEXT) != context) {
    throw Error(OAR_INVALID_ARGUMENT,
                "expected buffers of the stream's OpenCL context, got one of another; a buffer of "
                "your own context needs a queue of that context as the stream");
  }
  const uint64_t size = OAR_CL_INFO(size_t, clGetMemObjectInfo, given, CL_MEM_SIZE);
  if (offset > size || bytes > size - offset) {
    throw Error(OAR_INVALID_ARGUMENT, "expected a range inside a buffer of " +
                                          std::to_string(size) + " bytes, got " +
                                          std::to_string(bytes) + " bytes from " +
                                          std::to_string(static_cast<int64_t>(offset)));
  }
  return given;
}

cl_mem Queue::buffer(const oar_tensor& tensor) const {
  uint64_t before = 0;
  uint64_t after = 0;
  for (int d = 0; d < tensor.ndim; ++d) {
    if (tensor.shape[d] == 0) return nullptr;
    const int64_t reach = (tensor.shape[d] - 1) * tensor.strides[d];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  const uint64_t size = tensor.dtype.bits / 8;
  return buffer(tensor.data, tensor.byte_offset - before * size, (before + 1 + after) * size);
}

void Queue::submit(Backlog::Entry entry) const {
  keep_order();
  device.backlog.add(handle, std::move(entry));
  OAR_CL(clFlush, handle);
}

}  // namespace oar::opencl
