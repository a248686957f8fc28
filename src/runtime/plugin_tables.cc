#include "runtime/plugin_tables.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "runtime/driver.h"
#include "runtime/memory_type.h"
#include "runtime/plugin_call.h"

namespace oar {
namespace {

static_assert(static_cast<int>(LoopShape::kMap) == OAR_LOOP_MAP &&
              static_cast<int>(LoopShape::kRows) == OAR_LOOP_ROWS &&
              static_cast<int>(LoopShape::kColumns) == OAR_LOOP_COLUMNS &&
              static_cast<int>(LoopShape::kStrided) == OAR_LOOP_STRIDED &&
              kMaxLoopRank == OAR_LOOP_MAX_RANK);

// A table's size in ABI 1.0. When one grows, specialise this with its earlier size.
template <class Table>
constexpr size_t kFirstSize = sizeof(Table);

void require(bool present, const std::string& name, std::string_view what) {
  if (!present) fail(OAR_INVALID_ARGUMENT, name, ": expected ", what, ", got a null pointer");
}

// A later plug-in's further fields are left unread, and an earlier one's missing fields are 0.
template <class Table>
Table import_table(const void* source, const std::string& name) {
  require(source != nullptr, name, "a table");
  size_t size = 0;
  std::memcpy(&size, source, sizeof size);
  if (size < kFirstSize<Table>) {
    fail(OAR_INVALID_ARGUMENT, name, ": expected a table of at least ", kFirstSize<Table>,
         " bytes, got a struct_size of ", size);
  }
  Table table = {};
  std::memcpy(&table, source, std::min(size, sizeof table));
  return table;
}

template <class Table>
std::vector<Table> import_array(const Table* first, size_t count, const std::string& name) {
  if (count == 0) fail(OAR_INVALID_ARGUMENT, name, ": expected at least one, got none");
  std::vector<Table> tables;
  const auto* next = reinterpret_cast<const std::byte*>(first);
  for (size_t i = 0; i < count; ++i, next += first->struct_size) {
    tables.push_back(import_table<Table>(next, concat(name, '[', i, ']')));
  }
  return tables;
}

void check_name(const char* name, const std::string& owner) {
  require(name != nullptr, owner + ".name", "a name");
  const std::string_view text = name;
  if (text.empty() ||
      text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string_view::npos) {
    fail(OAR_INVALID_ARGUMENT, owner,
         ".name: expected lower-case letters, digits, '-' and '_', got \"", text, '"');
  }
}

oar_plugin_memory import_memory(const oar_plugin_device& device, const std::string& name) {
  if (device.memory_type == OAR_DEVICE_CPU) return host_memory_table();
  const auto memory = import_table<oar_plugin_memory>(device.memory, name);
  require(memory.allocate != nullptr && memory.free != nullptr && memory.upload != nullptr &&
              memory.download != nullptr,
          name, "allocate, free, upload and download");
  return memory;
}

oar_plugin_streams import_streams(const oar_plugin_device& device, const std::string& name) {
  if (device.memory_type == OAR_DEVICE_CPU) {
    fail(OAR_INVALID_ARGUMENT, name,
         ": expected none, as callers read host memory at once, got a table");
  }
  const auto streams = import_table<oar_plugin_streams>(device.streams, name);
  require(streams.create != nullptr && streams.destroy != nullptr &&
              streams.synchronize != nullptr && streams.synchronize_all != nullptr &&
              streams.record_event != nullptr && streams.wait_event != nullptr &&
              streams.destroy_event != nullptr,
          name, "all seven functions");
  return streams;
}

Driver::Tables import_device(const oar_plugin_device& device, const std::string& name) {
  check_name(device.name, name);
  Driver::Tables tables = {device, import_memory(device, name + ".memory"), {}, {}};
  if (device.streams != nullptr) tables.streams = import_streams(device, name + ".streams");
  for (const oar_plugin_provider& provider :
       import_array(device.providers, device.provider_count, name + ".providers")) {
    const std::string owner = concat(name, ".providers[", tables.providers.size(), ']');
    check_name(provider.name, owner);
    tables.providers.push_back(
        {provider, import_array(provider.kernels, provider.kernel_count, owner + ".kernels")});
  }
  return tables;
}

Provider list_kernels(const Driver::ProviderTables& tables) {
  Provider provider = {tables.provider.name, {}};
  for (size_t i = 0; i < tables.kernels.size(); ++i) {
    const oar_plugin_kernel& kernel = tables.kernels[i];
    if (kernel.op == nullptr || kernel.run == nullptr) {
      require(false, concat("provider \"", provider.name, "\": kernels[", i, ']'), "op and run");
    }
    // What we don't know may be from a later release.
    const std::optional<DType> dtype = from_dlpack(kernel.dtype);
    const auto is_its_op = [&](const OpDecl& op) {
      return operands_version(op, kernel.op).has_value();
    };
    const auto op = std::ranges::find_if(all_ops(), is_its_op);
    if (!dtype || !is_float(*dtype) || kernel.loop_shape < 0 ||
        kernel.loop_shape > OAR_LOOP_STRIDED || op == all_ops().end()) {
      continue;
    }
    provider.kernels.push_back(
        {op->name, *dtype, static_cast<LoopShape>(kernel.loop_shape), nullptr, nullptr, &kernel});
  }
  return provider;
}

}  // namespace

std::vector<Backend> import_plugin(const oar_plugin& source) {
  // Before the size, which another major version may have changed.
  const bool has_version = source.struct_size >= offsetof(oar_plugin, abi_minor);
  if (has_version && source.abi_major != OAR_PLUGIN_ABI_MAJOR) {
    fail(OAR_UNSUPPORTED, "abi_major: expected ", OAR_PLUGIN_ABI_MAJOR, ", got ", source.abi_major,
         "; build the plug-in against this release's <oarlock/plugin.h>");
  }
  const auto plugin = import_table<oar_plugin>(&source, "oar_plugin");
  std::vector<Backend> backends;
  for (const oar_plugin_device& device :
       import_array(plugin.devices, plugin.device_count, "devices")) {
    Driver::Tables tables = import_device(device, concat("devices[", backends.size(), ']'));
    tables.abi_minor = plugin.abi_minor;
    Backend backend;
    backend.driver = std::make_shared<Driver>(std::move(tables));
    backend.device = device.name;
    backend.description = device.description != nullptr ? device.description : "";
    backend.memory = device.memory_type == OAR_MEMORY_PRIVATE ? new_private_memory_type(device.name)
                                                              : device.memory_type;
    for (const Driver::ProviderTables& provider : backend.driver->tables().providers) {
      backend.providers.push_back(list_kernels(provider));
    }
    backends.push_back(std::move(backend));
  }
  return backends;
}

}  // namespace oar
