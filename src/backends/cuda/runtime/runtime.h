// The CUDA runtime, checked, and what is known of each device.
#pragma once

#include <oarlock/plugin.h>

#include <stdexcept>
#include <string>

#include "backends/cuda/runtime/platform.cuh"

struct CUctx_st;

namespace oar::cuda {

struct Error : std::runtime_error {
  Error(oar_status code, const std::string& reason) : std::runtime_error(reason), status(code) {}
  oar_status status;
};

// Throws Error, naming `function`, unless the result is a success.
void check(cudaError_t result, const char* function);
#define OAR_CUDA(function, ...) ::oar::cuda::check(function(__VA_ARGS__), #function)

void set_host(const oar_plugin_host* host);
// Call it in a catch block. It passes the exception's message to the host, and returns its status.
oar_status report_exception() noexcept;

// Wraps the body of each function that the host calls.
template <class Body>
oar_status guarded(Body body) noexcept {
  try {
    body();
    return OAR_OK;
  } catch (...) {
    return report_exception();
  }
}

struct DeviceInfo {
  int capability;     // 90 for sm_90
  int shared_bytes;   // the most that a block may ask for
  bool has_clusters;  // both the GPU and the code that it has loaded
};

inline constexpr int kMaxDevices = 64;

// Starts the driver, but makes no context. Returns how many devices there are, or throws Error if
// none of them can run this build's code.
int open_devices();
// The GPU's model, followed by the reason if it cannot run this build's code. It makes no context.
const char* describe_device(int id);
// The first call for a device may make its context, to ask which code it has loaded.
const DeviceInfo& device_info(int id);

// Makes a device current for a scope, and restores the caller's context afterwards.
class DeviceGuard {
 public:
  explicit DeviceGuard(int id);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  bool switched_ = false;
  CUctx_st* previous_ = nullptr;  // null if the thread had no context
};

// Relaxes this thread's stream capture mode, so that one-time set-up, such as making a cuBLAS
// handle, may allocate while a CUDA graph is being captured.
class SetupScope {
 public:
  SetupScope() { OAR_CUDA(cudaThreadExchangeStreamCaptureMode, &mode_); }
  ~SetupScope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  SetupScope(const SetupScope&) = delete;
  SetupScope& operator=(const SetupScope&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

inline constexpr int64_t kMaxBlocks = INT32_MAX;
// A kernel that needs more shared memory than this must opt in with cudaFuncSetAttribute.
inline constexpr int kDefaultSharedBytes = 48 << 10;

struct Grid {
  int64_t blocks;  // 0 launches nothing
  int threads;
  int shared_bytes = 0;
  int cluster = 1;  // blocks in each
};

// Queues a kernel on the current device, whose number is `id`.
template <class... Parameters, class... Arguments>
void launch(int id, void* stream, void (*kernel)(Parameters...), const Grid& grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > kMaxBlocks) {
    throw Error(OAR_UNSUPPORTED,
                "expected work for fewer than 2^31 blocks, got " + std::to_string(grid.blocks));
  }
  if (grid.shared_bytes > kDefaultSharedBytes) {
    // The limit is shared by all host threads. Always asking for the maximum keeps one thread from
    // lowering it just before another's launch.
    OAR_CUDA(cudaFuncSetAttribute, kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
             device_info(id).shared_bytes);
  }
  cudaLaunchAttribute cluster = {};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  config.attrs = &cluster;
  config.numAttrs = grid.cluster > 1 ? 1 : 0;
  OAR_CUDA(cudaLaunchKernelEx, &config, kernel, arguments...);
}

}  // namespace oar::cuda
