// The back end's tables.
#include "backends/cuda/ops/families.h"
#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/vendor/cudnn_softmax.h"

namespace oar::cuda {
namespace {

#ifdef OAR_CUDA_EMULATED
constexpr const char* kName = "cuda-emulated";
constexpr const char* kDescription = "the CUDA kernels on an emulator, for tests";
constexpr int32_t kMemoryType = OAR_MEMORY_PRIVATE;
#else
constexpr const char* kName = "cuda";
constexpr const char* kDescription = "NVIDIA GPUs";
constexpr int32_t kMemoryType = 2;  // DLPack's kDLCUDA
#endif

Kernels own_kernels() {
  Kernels kernels;
  add_head(kernels);
  add_activations(kernels);
  add_prelu_grad(kernels);
  add_elementwise_losses(kernels);
  add_softmax(kernels);
  add_cross_entropy(kernels);
  add_class_losses(kernels);
  add_ctc(kernels);
  add_ranking_losses(kernels);
  add_shards(kernels);
  add_top_k(kernels);
  add_sample(kernels);
  add_scale_gradient(kernels);
  return kernels;
}

const char* chip_name(void* /*self*/, int32_t id) {
  const char* name = nullptr;
  guarded([&] { name = describe_device(id); });
  return name;
}

struct Tables {
  Kernels own = own_kernels();
  std::vector<oar_plugin_provider> providers = {own.provider("oarlock"), cudnn_provider()};
  oar_plugin_device device = {
      .struct_size = sizeof(oar_plugin_device),
      .name = kName,
      .description = kDescription,
      .memory_type = kMemoryType,
      .self = nullptr,
      .open = [](void*, int32_t* count) { return guarded([&] { *count = open_devices(); }); },
      .memory = &kMemory,
      .streams = &kStreams,
      .providers = providers.data(),
      .provider_count = providers.size(),
      .take_fault = take_fault,
      .chip_name = chip_name};
  oar_plugin plugin = {sizeof(oar_plugin), OAR_PLUGIN_ABI_MAJOR, OAR_PLUGIN_ABI_MINOR, &device, 1};
};

}  // namespace
}  // namespace oar::cuda

const oar_plugin* oar_plugin_entry(const oar_plugin_host* host) {
  oar::cuda::set_host(host);
  const oar_plugin* plugin = nullptr;
  oar::cuda::guarded([&] {
    // Never destroyed: the host may free memory while the process exits.
    static const auto* tables = new oar::cuda::Tables;
    plugin = &tables->plugin;
  });
  return plugin;
}
