#include "runtime/driver.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <new>

#include "base/dims.h"
#include "base/error.h"

namespace oar {
namespace {

// Of fixed size, since no exception may cross a plug-in.
thread_local std::array<char, 1024> plugin_error = {};

void set_plugin_error(const char* message) {
  std::snprintf(plugin_error.data(), plugin_error.size(), "%s", message != nullptr ? message : "");
}

constexpr auto kHostAlignment = std::align_val_t(64);

oar_status host_allocate(void* /*self*/, int32_t /*id*/, size_t bytes, void** handle) {
  // libstdc++ rounds the size up without checking for overflow.
  void* memory = bytes <= PTRDIFF_MAX ? operator new(bytes, kHostAlignment, std::nothrow) : nullptr;
  if (memory != nullptr) {
    *handle = memory;
    return OAR_OK;
  }
  std::snprintf(plugin_error.data(), plugin_error.size(), "out of memory for %zu bytes", bytes);
  return OAR_OUT_OF_MEMORY;
}

oar_status host_free(void* /*self*/, int32_t /*id*/, void* handle) {
  operator delete(handle, kHostAlignment);
  return OAR_OK;
}

oar_status host_upload(void* /*self*/, int32_t /*id*/, void* /*stream*/, const void* host,
                       void* handle, uint64_t offset, size_t bytes) {
  std::memmove(static_cast<std::byte*>(handle) + offset, host, bytes);
  return OAR_OK;
}

oar_status host_download(void* /*self*/, int32_t /*id*/, void* /*stream*/, void* handle,
                         uint64_t offset, size_t bytes, void* host) {
  std::memmove(host, static_cast<std::byte*>(handle) + offset, bytes);
  return OAR_OK;
}

}  // namespace

Driver::Driver(Tables tables)
    : tables_(std::move(tables)), provider_openings_(tables_.providers.size()) {}

const std::string& Driver::unavailable() {
  std::call_once(opening_.once, [&] {
    if (tables_.device.open == nullptr) return;
    if (tables_.device.open(self(), &device_count_) != OAR_OK) {
      opening_.failure = take_plugin_error();
    } else if (device_count_ <= 0) {
      opening_.failure = "none was found";
    }
    device_count_ = opening_.failure.empty() ? std::min(device_count_, kMaxDevices) : 0;
  });
  return opening_.failure;
}

const std::string& Driver::unavailable(size_t provider) {
  if (!unavailable().empty()) return opening_.failure;
  Opening& opening = provider_openings_[provider];
  std::call_once(opening.once, [&] {
    const auto open = tables_.providers[provider].provider.open;
    if (open != nullptr && open(self()) != OAR_OK) opening.failure = take_plugin_error();
  });
  return opening.failure;
}

std::vector<std::string> Driver::device_names() {
  unavailable();
  std::vector<std::string> names(device_count_);
  for (int32_t id = 0; tables_.device.chip_name != nullptr && id < device_count_; ++id) {
    if (const char* name = tables_.device.chip_name(self(), id)) names[id] = name;
  }
  return names;
}

void Driver::use(int32_t id) {
  const char* name = tables_.device.name;
  if (!unavailable().empty()) {
    fail(OAR_UNSUPPORTED, "device \"", name, "\" is unavailable: ", opening_.failure);
  }
  if (id < 0 || id >= device_count_) {
    fail(OAR_UNSUPPORTED, "device: expected ", name, ":0",
         device_count_ > 1 ? concat(" to ", name, ':', device_count_ - 1) : "", ", got ", name, ':',
         id);
  }
  if (!was_used(id)) used_.fetch_or(uint64_t{1} << id);
}

void Driver::check(oar_status status) const {
  if (status == OAR_OK) return;
  const int code = status;
  fail(code > 0 && code <= OAR_DEVICE_ERROR ? status : OAR_DEVICE_ERROR, "device \"",
       tables_.device.name, "\": ", take_plugin_error());
}

const oar_plugin_host& plugin_host() {
  static constexpr oar_plugin_host kHost = {sizeof(oar_plugin_host), OAR_PLUGIN_ABI_MAJOR,
                                            OAR_PLUGIN_ABI_MINOR, set_plugin_error};
  return kHost;
}

std::string take_plugin_error() {
  const std::string reason = plugin_error.data();
  plugin_error[0] = '\0';
  return reason.empty() ? "it failed, and gave no reason" : reason;
}

const oar_plugin_memory& host_memory_table() {
  static constexpr oar_plugin_memory kTable = {
      sizeof(oar_plugin_memory), host_allocate, host_free, host_upload, host_download, nullptr};
  return kTable;
}

}  // namespace oar
