#pragma once

#include <oarlock/plugin.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace oar {

// A plug-in's device: a checked copy of its tables, opened at first use.
class Driver {
 public:
  struct ProviderTables {
    oar_plugin_provider provider;
    std::vector<oar_plugin_kernel> kernels;
  };

  struct Tables {
    oar_plugin_device device;
    oar_plugin_memory memory;
    std::optional<oar_plugin_streams> streams;
    std::vector<ProviderTables> providers;
    int32_t abi_minor = OAR_PLUGIN_ABI_MINOR;  // that the plug-in was written for
  };

  static constexpr int32_t kMaxDevices = 64;

  explicit Driver(Tables tables);

  const Tables& tables() const { return tables_; }
  void* self() const { return tables_.device.self; }

  // Why the device, or this provider of it, cannot run; empty if it can.
  const std::string& unavailable();
  const std::string& unavailable(size_t provider);
  // One for each device, empty where the plug-in does not say.
  std::vector<std::string> device_names();

  // Throws Error unless this device can run.
  void use(int32_t id);
  bool was_used(int32_t id) const { return (used_.load() >> id & 1U) != 0; }

  // Throws Error, with the reason that the plug-in gave, unless `status` is OAR_OK.
  void check(oar_status status) const;

 private:
  struct Opening {
    std::once_flag once;
    std::string failure;
  };

  Tables tables_;
  Opening opening_;
  std::deque<Opening> provider_openings_;
  int32_t device_count_ = 1;
  std::atomic<uint64_t> used_ = 0;
};

// What every plug-in is given.
const oar_plugin_host& plugin_host();

// The reason that a plug-in last gave on this thread, which is then forgotten.
std::string take_plugin_error();

// Memory functions for devices that work on host memory.
const oar_plugin_memory& host_memory_table();

}  // namespace oar
