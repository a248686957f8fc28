#include "hardware.h"

#include <CL/cl_ext.h>

#include <algorithm>
#include <array>
#include <bit>

namespace oar::opencl {
namespace {

template <class T>
T info(cl_device_id device, cl_device_info name) {
  return OAR_CL_INFO(T, clGetDeviceInfo, device, name);
}

std::string text(cl_device_id device, cl_device_info name) {
  return OAR_CL_TEXT(clGetDeviceInfo, device, name);
}

bool has_extension(cl_device_id device, const std::string& name) {
  return (' ' + text(device, CL_DEVICE_EXTENSIONS) + ' ').find(' ' + name + ' ') !=
         std::string::npos;
}

bool is_usable(cl_device_id device) {
  const bool has_int64 =
      text(device, CL_DEVICE_PROFILE) == "FULL_PROFILE" || has_extension(device, "cles_khr_int64");
  return info<cl_bool>(device, CL_DEVICE_AVAILABLE) != 0 &&
         info<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) != 0 &&
         info<cl_bool>(device, CL_DEVICE_ENDIAN_LITTLE) != 0 && has_int64 &&
         text(device, CL_DEVICE_OPENCL_C_VERSION) >= "OpenCL C 1.2";
}

Tuning tuning_for(cl_device_id device) {
  // A CPU runs a group's work-items one after another, so it does best with a single work-item that
  // has wide vectors and many of them to process.
  const auto type = info<cl_device_type>(device, CL_DEVICE_TYPE);
  if ((type & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU) {
    return {.lanes = 8, .group_size = 1, .vectors_per_item = 2048};
  }
  constexpr size_t kLocalBytesPerItem = sizeof(cl_double4);
  const size_t most = std::min(
      {size_t{256}, info<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE),
       info<std::array<size_t, 16>>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES)[0],
       static_cast<size_t>(info<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE)) / kLocalBytesPerItem});
  return {.lanes = 4, .group_size = static_cast<int>(std::bit_floor(most)), .vectors_per_item = 4};
}

Hardware describe(cl_platform_id platform, cl_device_id device) {
  const auto arithmetic = info<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG);
  return {.platform = platform,
          .device = device,
          .name = text(device, CL_DEVICE_NAME),
          .is_gpu = (info<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0,
          .has_f64 = has_extension(device, "cl_khr_fp64"),
          .divides_exactly = (arithmetic & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0,
          .tuning = tuning_for(device)};
}

std::vector<cl_platform_id> platforms() {
  cl_uint count = 0;
  const cl_int code = clGetPlatformIDs(0, nullptr, &count);
  if (code != CL_PLATFORM_NOT_FOUND_KHR) check(code, "clGetPlatformIDs");
  if (count == 0) {
    throw Error(
        OAR_UNSUPPORTED,
        "no OpenCL platform is installed; a GPU's driver brings one, and PoCL is one for CPUs");
  }
  std::vector<cl_platform_id> found(count);
  OAR_CL(clGetPlatformIDs, count, found.data(), nullptr);
  return found;
}

// A driver whose card is missing or broken must not hide the other platforms.
std::vector<cl_device_id> devices(cl_platform_id platform) {
  cl_uint count = 0;
  if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<cl_device_id> found(count);
  if (count > 0) OAR_CL(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL, count, found.data(), nullptr);
  return found;
}

}  // namespace

std::vector<Hardware> find_hardware() {
  std::vector<Hardware> found;
  for (cl_platform_id platform : platforms()) {
    for (cl_device_id device : devices(platform)) {
      if (is_usable(device)) found.push_back(describe(platform, device));
    }
  }
  if (found.empty()) {
    throw Error(
        OAR_UNSUPPORTED,
        "no OpenCL platform has a device with an OpenCL C 1.2 compiler and 64-bit integers");
  }
  std::ranges::stable_partition(found, &Hardware::is_gpu);
  return found;
}

}  // namespace oar::opencl
