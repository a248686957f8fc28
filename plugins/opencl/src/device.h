// One OpenCL device, and the queues that work goes to: the plug-in's own, or the caller's.
#pragma once

#include "backlog.h"
#include "kernel.h"

namespace oar::opencl {

class Device {
 public:
  explicit Device(Hardware description) : hardware(std::move(description)) {}

  const Hardware hardware;
  Backlog backlog;

  // The plug-in's own context and its default queue, made at their first use.
  cl_context context();
  cl_command_queue default_queue();

  // Keeps the context alive from now on.
  Kernels& kernels_in(cl_context context);

 private:
  void start();

  std::mutex mutex_;
  Owned<cl_context, clReleaseContext> context_;
  Owned<cl_command_queue, clReleaseCommandQueue> default_queue_;
  std::map<cl_context, Kernels> kernels_;
};

// A call's stream.
class Queue {
 public:
  Queue(Device& owner, void* stream);

  Device& device;
  cl_command_queue handle;
  cl_context context;

  // To be called around each command: it makes an out-of-order queue keep them in order.
  void keep_order() const;

  // A memory handle as a buffer, once it is known to be of this context and to hold the bytes.
  cl_mem buffer(void* memory, uint64_t offset, uint64_t bytes) const;
  cl_mem buffer(const oar_tensor& tensor) const;  // NULL if it is empty

  // Hands a call's last command to the device, and to the backlog.
  void submit(Backlog::Entry entry) const;

 private:
  bool out_of_order_ = false;
};

}  // namespace oar::opencl
