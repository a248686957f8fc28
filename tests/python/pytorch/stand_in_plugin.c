/* A plug-in for the memory of PyTorch's PrivateUse1 device. Its "relu" fills a dense vector with
 * the number of its stream, so that a test can tell that it ran, and where. */
#include <oarlock/plugin.h>

static oar_status run(void* self, const oar_plugin_call* call) {
  const oar_tensor* y = call->operands[1];
  for (int64_t i = 0; i < y->shape[0]; ++i) ((float*)y->data)[i] = (float)(uintptr_t)call->stream;
  return OAR_OK;
}

/* PyTorch owns the memory. */
static oar_status allocate(void* self, int32_t id, size_t bytes, void** handle) {
  return OAR_UNSUPPORTED;
}
static oar_status release(void* self, int32_t id, void* handle) { return OAR_UNSUPPORTED; }
static oar_status upload(void* self, int32_t id, void* stream, const void* host, void* handle,
                         uint64_t offset, size_t bytes) {
  return OAR_UNSUPPORTED;
}
static oar_status download(void* self, int32_t id, void* stream, void* handle, uint64_t offset,
                           size_t bytes, void* host) {
  return OAR_UNSUPPORTED;
}

enum { kDlpackExtensionDevice = 12 };

static const oar_plugin_kernel kernel = {
    .struct_size = sizeof kernel, .op = "relu", .dtype = {2, 32, 1}, .run = run};
static const oar_plugin_provider provider = {
    .struct_size = sizeof provider, .name = "only", .kernels = &kernel, .kernel_count = 1};
static const oar_plugin_memory memory = {.struct_size = sizeof memory,
                                         .allocate = allocate,
                                         .free = release,
                                         .upload = upload,
                                         .download = download};
static const oar_plugin_device device = {.struct_size = sizeof device,
                                         .name = "standin",
                                         .memory_type = kDlpackExtensionDevice,
                                         .memory = &memory,
                                         .providers = &provider,
                                         .provider_count = 1};
static const oar_plugin plugin = {.struct_size = sizeof plugin,
                                  .abi_major = OAR_PLUGIN_ABI_MAJOR,
                                  .abi_minor = OAR_PLUGIN_ABI_MINOR,
                                  .devices = &device,
                                  .device_count = 1};

const oar_plugin* oar_plugin_entry(const oar_plugin_host* host) { return &plugin; }
