#include "runtime/registry.h"

#include <algorithm>

#include "base/error.h"

namespace oar {
namespace {

// DLPack's device types.
constexpr int32_t kCuda = 2;
constexpr int32_t kCudaHost = 3;
constexpr int32_t kOpenCl = 4;
constexpr int32_t kMetal = 8;
constexpr int32_t kRocm = 10;
constexpr int32_t kRocmHost = 11;

}  // namespace

Registry::Table::Table(const Backend& backend, const Provider& provider)
    : backend_(&backend), provider_(&provider), slots_(all_ops().size()) {
  for (const Kernel& kernel : provider.kernels) {
    slots_[find_op(kernel.op).index][static_cast<size_t>(kernel.dtype)]
          [static_cast<size_t>(kernel.shape)] = &kernel;
  }
}

bool Registry::Table::supports(const OpDecl& op, DType dtype) const {
  const auto has = [&](LoopShape shape) { return find(op, dtype, shape) != nullptr; };
  return has(LoopShape::kStrided) || has(LoopShape::kMap) ||
         (has(LoopShape::kRows) && has(LoopShape::kColumns));
}

Registry::Registry(std::vector<Backend> backends) : backends_(std::move(backends)) {
  for (const Backend& backend : backends_) {
    for (const Provider& provider : backend.providers) tables_.emplace_back(backend, provider);
  }
}

const Backend& Registry::find_backend(const char* device, oar_device memory) const {
  for (const Backend& backend : backends_) {
    if (device != nullptr ? backend.device == device : backend.memory == memory.type)
      return backend;
  }
  std::vector<std::string> names;
  for (const Backend& backend : backends_) names.push_back(concat('"', backend.device, '"'));
  if (device != nullptr) {
    fail(OAR_UNSUPPORTED, "device: expected ", alternatives(names), ", got \"", device, '"');
  }
  fail(OAR_UNSUPPORTED, "device: expected tensors for ", alternatives(names), ", got tensors on ",
       memory_name(memory), ", which has no back end");
}

const Registry::Table& Registry::select(const char* device, const char* provider,
                                        oar_device memory) const {
  memory = canonical_memory(memory);
  const Backend& backend = find_backend(device, memory);
  if (!backend.unavailable.empty()) {
    fail(OAR_UNSUPPORTED, "device \"", backend.device, "\" is unavailable: ", backend.unavailable);
  }
  if (backend.memory != memory.type) {
    fail(OAR_INVALID_ARGUMENT, "device: expected tensors on ", memory_name({backend.memory, 0}),
         " for \"", backend.device, "\", got tensors on ", memory_name(memory));
  }
  for (const Table& table : tables_) {
    if (&table.backend() != &backend) continue;
    if (provider == nullptr || table.provider().name == provider) return table;
  }
  std::vector<std::string> names;
  for (const Provider& known : backend.providers) names.push_back(concat('"', known.name, '"'));
  fail(OAR_UNSUPPORTED, "provider: expected ", alternatives(names), " on \"", backend.device,
       "\", got \"", provider != nullptr ? provider : "", '"');
}

std::string memory_name(oar_device memory) {
  switch (memory.type) {
    case OAR_DEVICE_CPU: return "cpu";
    case kCuda: return concat("cuda:", memory.id);
    case kOpenCl: return concat("opencl:", memory.id);
    case kMetal: return concat("metal:", memory.id);
    case kRocm: return concat("rocm:", memory.id);
    default: return concat("DLPack device type ", memory.type);
  }
}

oar_device canonical_memory(oar_device memory) {
  const bool host =
      memory.type == OAR_DEVICE_CPU || memory.type == kCudaHost || memory.type == kRocmHost;
  return host ? oar_device{OAR_DEVICE_CPU, 0} : memory;
}

}  // namespace oar
