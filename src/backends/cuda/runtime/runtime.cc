#include "backends/cuda/runtime/runtime.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "backends/cuda/runtime/device_code.h"
#include "backends/cuda/vendor/driver.h"

namespace oar::cuda {
namespace {

constexpr int kFirstWithClusters = 90;

struct Device {
  DeviceInfo info = {};
  std::string refusal;  // why it cannot run this build's code; empty if it can
  std::string description;
  std::mutex mutex;
  std::atomic<bool> knows_its_code = false;
};

const oar_plugin_host* the_host = nullptr;

Device& device(int id) {
  // Never destroyed: the host may free memory while the process exits.
  static auto* devices = new std::array<Device, kMaxDevices>;
  return devices->at(id);
}

const driver::Api& driver_api() {
  static const driver::Api loaded;
  return loaded;
}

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

int count_devices(int driver) {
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

// Follows the driver's rules, because asking it would make a context on every GPU. Machine code
// runs on its own architecture and on later minor versions of it. PTX runs on any later one, but
// only a driver that is as new as the compiler can read it.
std::string why_no_code(int capability, int driver) {
  const auto [machine_code, ptx] = built_code();
  const auto is_no_later = [&](int built) { return built <= capability; };
  const auto runs = [&](int built) { return is_no_later(built) && built / 10 == capability / 10; };
  if (std::ranges::any_of(machine_code, runs) || (machine_code.empty() && ptx.empty())) return {};
  const bool has_ptx = std::ranges::any_of(ptx, is_no_later);
  if (has_ptx && driver >= CUDART_VERSION) return {};

  const std::string number = std::to_string(capability);
  std::string reason = "this build has no machine code for sm_" + number;
  if (has_ptx) {
    reason += ", and its PTX needs a driver for CUDA " + cuda_version_text(CUDART_VERSION) +
              ", not " + cuda_version_text(driver);
  }
  return reason + "; build Oarlock with CUDAARCHS=" + number;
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
  int driver = 0;
  OAR_CUDA(cudaDriverGetVersion, &driver);
  const int count = count_devices(driver);
  int refusals = 0;
  for (int id = 0; id < count; ++id) {
    const int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor, id) +
                           attribute(cudaDevAttrComputeCapabilityMinor, id);
    device(id).info = {.capability = capability,
                       .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, id),
                       .has_clusters = attribute(cudaDevAttrClusterLaunch, id) != 0};
    device(id).refusal = why_no_code(capability, driver);
    refusals += device(id).refusal.empty() ? 0 : 1;
  }
  if (count > 0 && refusals == count) throw Error(OAR_UNSUPPORTED, device(0).refusal);
  return count;
}

const char* describe_device(int id) {
  Device& own = device(id);
  const std::scoped_lock lock(own.mutex);
  if (own.description.empty()) {
    cudaDeviceProp properties = {};
    OAR_CUDA(cudaGetDeviceProperties, &properties, id);
    own.description = properties.name;
    if (!own.refusal.empty()) own.description += ", which is unavailable: " + own.refusal;
  }
  return own.description.c_str();
}

const DeviceInfo& device_info(int id) {
  Device& own = device(id);
  if (own.knows_its_code) return own.info;
  const std::scoped_lock lock(own.mutex);
  if (!own.knows_its_code && own.info.has_clusters) {
    // Code for an earlier architecture runs here too, from its PTX, but cannot use clusters.
    const DeviceGuard guard(id);
    const SetupScope setup;
    cudaFuncAttributes loaded = {};
    OAR_CUDA(cudaFuncGetAttributes, &loaded, empty_kernel());
    own.info.has_clusters = loaded.ptxVersion >= kFirstWithClusters;
  }
  own.knows_its_code = true;
  return own.info;
}

// cudaGetDevice names device 0 in a thread that has no context, and going back there with
// cudaSetDevice would make one, of hundreds of MiB. So the driver restores the context itself.
DeviceGuard::DeviceGuard(int id) {
  if (!device(id).refusal.empty()) throw Error(OAR_UNSUPPORTED, device(id).refusal);
  if (driver_api().get_context.call(&previous_) != driver::kSuccess) {
    throw Error(OAR_DEVICE_ERROR, "cuCtxGetCurrent failed");
  }
  int current = -1;
  if (previous_ != nullptr) OAR_CUDA(cudaGetDevice, &current);
  if (current == id) return;
  OAR_CUDA(cudaSetDevice, id);
  switched_ = true;
}

DeviceGuard::~DeviceGuard() {
  if (switched_) driver_api().set_context.call(previous_);
}

}  // namespace oar::cuda
