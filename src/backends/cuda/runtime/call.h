// One call of an op, and the table of ops that a provider offers.
#pragma once

#include <initializer_list>
#include <list>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/runtime/fault.h"
#include "backends/cuda/runtime/runtime.h"
#include "backends/cuda/runtime/view.h"

namespace oar::cuda {

// An op's function runs twice. The first time is a dry run, in which launches do nothing and calls
// of reserve() are added up to give the workspace's size. Tensors may have no address in the dry
// run.
class Call {
 public:
  Call(const oar_plugin_call& call, bool dry_run) : raw(call), dry_run_(dry_run) {}

  const oar_plugin_call& raw;

  bool is_dry_run() const { return dry_run_; }
  bool is_forward() const { return raw.primary == 0; }  // a _grad op starts with its upstream
  const DeviceInfo& device_info() const { return cuda::device_info(raw.device_id); }
  cudaStream_t stream() const { return static_cast<cudaStream_t>(raw.stream); }

  template <class Options>
  const Options& options() const {
    return *static_cast<const Options*>(raw.options);
  }

  bool has(int operand) const {
    return operand < raw.input_count + raw.output_count && raw.operands[operand] != nullptr;
  }
  const oar_tensor& tensor(int operand) const { return *raw.operands[operand]; }
  DType dtype(int operand) const { return dtype_of(tensor(operand).dtype); }
  DType dtype() const { return dtype(raw.primary); }

  Loop loop() const;
  // An absent operand gives a view that is not present. Without a loop, the strides are 0.
  View view(int operand) const;
  Faults faults() const;

  // Workspace for `count` values, aligned to 64 bytes. Null in the dry run.
  template <class T>
  T* reserve(int64_t count) {
    return static_cast<T*>(reserve_bytes(count * sizeof(T)));
  }
  size_t reserved_bytes() const { return reserved_; }

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), const Grid& grid,
              const Arguments&... arguments) const {
    if (!dry_run_) cuda::launch(raw.device_id, raw.stream, kernel, grid, arguments...);
  }

 private:
  void* reserve_bytes(size_t bytes);

  bool dry_run_;
  size_t reserved_ = 0;
};

// Outside the dry run, the call's device is current. It throws Error to fail.
using OpFunction = void (*)(Call&);

class Kernels {
 public:
  // If `may_decline`, the dry run may throw OAR_UNSUPPORTED.
  void add(const std::string& op, int32_t loop_shape, OpFunction function,
           std::initializer_list<oar_dtype> dtypes = {OAR_F64, OAR_F32, OAR_F16, OAR_BF16},
           bool may_decline = false);
  void add_map(const std::string& op, OpFunction function) { add(op, OAR_LOOP_MAP, function); }
  void add_rows(const std::string& op, OpFunction function) {
    add(op, OAR_LOOP_ROWS, function);
    add(op, OAR_LOOP_COLUMNS, function);
  }

  // The result points into this object, which must outlive it and get no more kernels.
  oar_plugin_provider provider(const char* name, oar_status (*open)(void*) = nullptr) const {
    return {sizeof(oar_plugin_provider), name, kernels_.data(), kernels_.size(), open};
  }

 private:
  std::list<std::string> names_;
  std::vector<oar_plugin_kernel> kernels_;
};

}  // namespace oar::cuda
