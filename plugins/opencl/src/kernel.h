// Programs, and the kernels that a context has compiled from them.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "hardware.h"

namespace oar::opencl {

// The text of a file in kernels/. The build generates this function.
std::string_view kernel_source(std::string_view file);

// The source of one kernel, named "run".
struct Program {
  std::vector<std::string_view> files;  // appended to the files that all programs share
  std::string defines;

  auto operator<=>(const Program&) const = default;
};

// Interns a program: equal arguments give the same object, which is never freed, so its address can
// serve as a key.
const Program& program(std::vector<std::string_view> files, std::string defines = {});

struct Argument {
  size_t size;
  const void* value;
};

template <class T>
Argument by_value(const T& value) {
  return {sizeof(T), static_cast<const void*>(&value)};  // NOLINT(bugprone-sizeof-expression)
}

class Kernel {
 public:
  // Compiles the kernel, unless that has been done.
  void build(const Hardware& hardware, cl_context context, const Program& program, bool is_f64);

  // A power of 2, and the same for every launch: some drivers compile again for each size.
  int group_size() const { return group_size_; }

  Event enqueue(cl_command_queue queue, std::span<const Argument> arguments, size_t groups);

 private:
  std::mutex mutex_;  // a cl_kernel holds its arguments until they are enqueued
  Owned<cl_kernel, clReleaseKernel> kernel_;
  int group_size_ = 0;
};

// The kernels of one device in one context, each compiled at its first use.
class Kernels {
 public:
  Kernels(const Hardware& hardware, cl_context context) : hardware_(hardware), context_(context) {}

  Kernel& get(const Program& program, bool is_f64);

 private:
  const Hardware& hardware_;
  cl_context context_;
  std::mutex mutex_;
  std::map<std::pair<const Program*, bool>, Kernel> kernels_;
};

}  // namespace oar::opencl
