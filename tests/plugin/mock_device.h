// A device as unlike the host as the interface allows: its handles are small numbers, and its
// streams do nothing until someone waits. It has float32 relu for dense tensors, and
// hinge_loss_grad for its workspace and its faults.
#pragma once

#include <oarlock/plugin.h>

namespace oar::test {

// A fresh copy of its tables, for a test to damage.
struct MockTables {
  MockTables();
  MockTables(const MockTables&) = delete;
  MockTables& operator=(const MockTables&) = delete;
  ~MockTables() = default;

  oar_plugin_kernel kernels[2];  // NOLINT(modernize-avoid-c-arrays): as a plug-in in C has
  oar_plugin_provider provider;
  oar_plugin_memory memory;
  oar_plugin_streams streams;
  oar_plugin_device device;
  oar_plugin plugin;
};

// Adds the device "mock" to the process's registry, once.
void load_mock();

int live_mock_allocations();

}  // namespace oar::test
