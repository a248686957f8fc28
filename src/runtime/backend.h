// What a back end gives the runtime, and what its kernels get.
#pragma once

#include <oarlock/types.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "layout/loop.h"
#include "ops/arguments.h"

struct oar_plugin_kernel;

namespace oar {

class Driver;
class Glue;
class Matmul;

struct KernelCall {
  const Arguments& arguments;
  const Loop* loop;  // null for a kStrided kernel
  const oar_executor& executor;
  void* stream;
  std::span<std::byte> workspace;  // aligned to kWorkspaceAlignment
};

inline constexpr size_t kWorkspaceAlignment = 64;

// Returns OAR_OUT_OF_RANGE if an input is outside its domain, having changed no input.
using KernelFunction = oar_status (*)(const KernelCall&);

struct Kernel {
  std::string_view op;
  DType dtype;  // of the primary operand; the kernel takes every declared dtype of the others
  LoopShape shape;
  KernelFunction run;
  size_t (*workspace_bytes)(const Arguments&) = nullptr;
  const oar_plugin_kernel* external = nullptr;  // a plug-in's, in place of the two functions
};

// One of a device's sets of kernels: an instruction set, or a vendor's library.
struct Provider {
  std::string name;
  std::vector<Kernel> kernels;
  // Only the built-in providers, which work on host memory, have these two.
  std::shared_ptr<const Matmul> matmul = {};
  std::shared_ptr<const Glue> glue = {};
};

struct Backend {
  std::string device;
  std::string description;
  int32_t memory;                       // the DLPack device type of the tensors that it takes
  std::vector<Provider> providers;      // the default first
  std::string unavailable = {};         // why it cannot run, if so
  std::shared_ptr<Driver> driver = {};  // a plug-in's
};

}  // namespace oar
