#include "backends/cuda/runtime/runtime.h"

#include <array>

namespace oar::cuda {
namespace {

constexpr int kOldestCapability = 80;

const oar_plugin_host* the_host = nullptr;
std::array<DeviceInfo, kMaxDevices> devices;

int attribute(cudaDeviceAttr which, int id) {
  int value = 0;
  OAR_CUDA(cudaDeviceGetAttribute, &value, which, id);
  return value;
}

std::string version_text(int major, int minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

std::string cuda_version_text(int version) {
  return version_text(version / 1000, version % 1000 / 10);
}

int count_devices() {
  int driver = 0;
  OAR_CUDA(cudaDriverGetVersion, &driver);
  if (driver == 0) throw Error(OAR_UNSUPPORTED, "no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver) {
    throw Error(OAR_UNSUPPORTED, "expected a driver for CUDA " + cuda_version_text(CUDART_VERSION) +
                                     ", got one for " + cuda_version_text(driver));
  }
  if (result == cudaErrorNoDevice) throw Error(OAR_UNSUPPORTED, "the driver sees no GPU");
  check(result, "cudaGetDeviceCount");
  return lesser(count, kMaxDevices);
}

}  // namespace

void check(cudaError_t result, const char* function) {
  if (result == cudaSuccess) return;
  const std::string reason = std::string(function) + " failed: " + cudaGetErrorString(result);
  cudaGetLastError();  // forgets it
  throw Error(result == cudaErrorMemoryAllocation ? OAR_OUT_OF_MEMORY : OAR_DEVICE_ERROR, reason);
}

void set_host(const oar_plugin_host* host) { the_host = host; }

oar_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    the_host->set_error(error.what());
    return error.status;
  } catch (const std::bad_alloc&) {
    the_host->set_error("out of host memory");
    return OAR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    the_host->set_error(error.what());
    return OAR_INTERNAL_ERROR;
  }
}

int open_devices() {
  const int count = count_devices();
  for (int id = 0; id < count; ++id) {
    const int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor, id) +
                           attribute(cudaDevAttrComputeCapabilityMinor, id);
    devices[id] = {.capability = capability,
                   .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, id),
                   .has_clusters = attribute(cudaDevAttrClusterLaunch, id) != 0};
  }
  return count;
}

const DeviceInfo& device_info(int id) { return devices.at(id); }

DeviceGuard::DeviceGuard(int id) {
  if (const int capability = device_info(id).capability; capability < kOldestCapability) {
    throw Error(OAR_UNSUPPORTED, "expected a GPU of compute capability 8.0 or later, got " +
                                     version_text(capability / 10, capability % 10));
  }
  int current = 0;
  OAR_CUDA(cudaGetDevice, &current);
  if (current == id) return;
  OAR_CUDA(cudaSetDevice, id);
  previous_ = current;
}

DeviceGuard::~DeviceGuard() {
  if (previous_ >= 0) cudaSetDevice(previous_);
}

}  // namespace oar::cuda
