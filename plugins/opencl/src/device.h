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

  // Returns the kernel cache for a context, and keeps that context alive from now on.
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

  // Call this before and after each command. On an out-of-order queue it adds a barrier, so that
  // our commands still run in order.
  void keep_order() const;

  // Returns a memory handle as a cl_mem. Throws unless it belongs to this context and contains the
  // range of bytes.
  cl_mem buffer(void* memory, uint64_t offset, uint64_t bytes) const;
  cl_mem buffer(const oar_tensor& tensor) const;  // NULL if it is empty

  // Records a call's last command in the backlog, and flushes the queue so that the device starts.
  void submit(Backlog::Entry entry) const;

 private:
  bool out_of_order_ = false;
};

}  // namespace oar::opencl
