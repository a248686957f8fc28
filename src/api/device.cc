// The C entry points for plug-ins, device memory and streams.
#include <oarlock/device.h>

#include "api/builtin.h"
#include "api/status.h"
#include "base/error.h"
#include "runtime/plugin_loader.h"

namespace {

template <class Body>
oar_status named(const char* function, const Body& body) {
  return oar::guarded([&] {
    try {
      body();
    } catch (const oar::Error& error) {
      oar::fail(error.status(), function, ": ", error.what());
    }
  });
}

oar::Device holder(oar_device memory) { return oar::builtin_registry().device_holding(memory); }

template <class T>
T* required(const char* argument, T* pointer) {
  if (pointer != nullptr) return pointer;
  oar::fail(OAR_INVALID_ARGUMENT, argument, ": expected an address, got a null pointer");
}

}  // namespace

oar_status oar_load_plugin(const char* path) {
  return named("load_plugin",
               [&] { oar::load_plugin(oar::builtin_registry(), required("path", path)); });
}

oar_status oar_find_device(const char* name, oar_device* device) {
  return named("find_device", [&] {
    required("device", device);
    *device = oar::builtin_registry().device_named(required("name", name)).memory();
  });
}

oar_status oar_allocate(oar_device device, size_t bytes, void** handle) {
  return named("allocate", [&] {
    *required("handle", handle) = nullptr;
    *handle = holder(device).allocate(bytes);
  });
}

oar_status oar_free(oar_device device, void* handle) {
  return named("free", [&] { holder(device).free(handle); });
}

oar_status oar_upload(oar_device device, void* stream, const void* host, void* handle,
                      uint64_t offset, size_t bytes) {
  return named("upload", [&] { holder(device).upload(stream, host, handle, offset, bytes); });
}

oar_status oar_download(oar_device device, void* stream, void* handle, uint64_t offset,
                        size_t bytes, void* host) {
  return named("download", [&] { holder(device).download(stream, handle, offset, bytes, host); });
}

oar_status oar_synchronize(oar_device device) {
  return named("synchronize", [&] { holder(device).synchronize(); });
}

oar_status oar_synchronize_stream(oar_device device, void* stream) {
  return named("synchronize_stream", [&] { holder(device).synchronize(stream); });
}

oar_status oar_create_stream(oar_device device, void** stream) {
  return named("create_stream", [&] {
    *required("stream", stream) = nullptr;
    *stream = holder(device).create_stream();
  });
}

oar_status oar_destroy_stream(oar_device device, void* stream) {
  return named("destroy_stream", [&] { holder(device).destroy_stream(stream); });
}

oar_status oar_wait_for_stream(oar_device device, void* stream, void* other) {
  return named("wait_for_stream", [&] { holder(device).wait_for_stream(stream, other); });
}
