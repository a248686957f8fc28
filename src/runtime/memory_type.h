// DLPack's device types, and those that we make up for plug-ins.
#pragma once

#include <oarlock/types.h>

#include <string>

namespace oar {

// A type that no other device has. It holds within this process only.
int32_t new_private_memory_type(const std::string& device);

// Such as "cuda:0".
std::string memory_name(oar_device memory);

// Pinned memory is host memory too, and managed memory is the GPU's.
oar_device canonical_memory(oar_device memory);

inline bool is_host_memory(oar_device memory) {
  return memory.type == OAR_DEVICE_CPU || canonical_memory(memory).type == OAR_DEVICE_CPU;
}

}  // namespace oar
