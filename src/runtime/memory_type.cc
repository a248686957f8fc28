#include "runtime/memory_type.h"

#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"

namespace oar {
namespace {

constexpr int32_t kFirstPrivateType = 1 << 16;

struct PrivateTypes {
  std::mutex mutex;
  std::vector<std::string> names;
};

PrivateTypes& private_types() {
  static auto* const types = new PrivateTypes;  // outlives any call
  return *types;
}

}  // namespace

int32_t new_private_memory_type(const std::string& device) {
  PrivateTypes& types = private_types();
  const std::scoped_lock lock(types.mutex);
  types.names.push_back(device);
  return kFirstPrivateType + static_cast<int32_t>(types.names.size()) - 1;
}

std::string memory_name(oar_device memory) {
  switch (memory.type) {
    case OAR_DEVICE_CPU: return "cpu";
    case kCudaMemory: return concat("cuda:", memory.id);
    case kOpenClMemory: return concat("opencl:", memory.id);
    case kMetalMemory: return concat("metal:", memory.id);
    case kRocmMemory: return concat("rocm:", memory.id);
    default: break;
  }
  PrivateTypes& types = private_types();
  const std::scoped_lock lock(types.mutex);
  const int64_t index = int64_t{memory.type} - kFirstPrivateType;
  if (index < 0 || index >= std::ssize(types.names)) {
    return concat("DLPack device type ", memory.type);
  }
  return concat(types.names[index], ':', memory.id);
}

oar_device canonical_memory(oar_device memory) {
  switch (memory.type) {
    case OAR_DEVICE_CPU:
    case kCudaHostMemory:
    case kRocmHostMemory: return {OAR_DEVICE_CPU, 0};
    case kCudaManagedMemory: return {kCudaMemory, memory.id};
    default: return memory;
  }
}

}  // namespace oar
