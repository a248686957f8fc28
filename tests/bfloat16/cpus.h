#pragma once

#include "runtime/matmul.h"
#include "support.h"

namespace oar::test {

inline std::vector<Device> cpus() {
  std::vector<Device> devices = all_devices();
  std::erase_if(devices, [](const Device& device) { return device.name != "cpu"; });
  return devices;
}

inline const Matmul& matmul_of(const Device& cpu) {
  const Registry::Table& table =
      builtin_registry().select("cpu", cpu.provider.c_str(), {OAR_DEVICE_CPU, 0});
  return *table.provider().matmul;
}

}  // namespace oar::test
