#include "backends/cuda/runtime/memory.h"

#include "backends/cuda/runtime/runtime.h"

namespace oar::cuda {
namespace {

template <class Body>
oar_status on_device(int id, Body body) {
  return guarded([&] {
    const DeviceGuard guard(id);
    body();
  });
}

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t as_event(void* event) { return static_cast<cudaEvent_t>(event); }

oar_status transfer(int id, void* stream, void* to, const void* from, size_t bytes,
                    cudaMemcpyKind kind) {
  return on_device(id, [&] {
    OAR_CUDA(cudaMemcpyAsync, to, from, bytes, kind, as_stream(stream));
    OAR_CUDA(cudaStreamSynchronize, as_stream(stream));
  });
}

oar_status record_event(void* /*self*/, int32_t id, void* stream, void** result) {
  return on_device(id, [&] {
    cudaEvent_t event = nullptr;
    OAR_CUDA(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    const cudaError_t recorded = cudaEventRecord(event, as_stream(stream));
    if (recorded != cudaSuccess) cudaEventDestroy(event);
    check(recorded, "cudaEventRecord");
    *result = event;
  });
}

}  // namespace

constexpr oar_plugin_memory kMemory = {
    .struct_size = sizeof(oar_plugin_memory),
    .allocate =
        [](void*, int32_t id, size_t bytes, void** handle) {
          return on_device(id, [&] { OAR_CUDA(cudaMalloc, handle, bytes); });
        },
    // cudaFree waits for the work that is queued.
    .free = [](void*, int32_t id,
               void* handle) { return on_device(id, [&] { OAR_CUDA(cudaFree, handle); }); },
    .upload =
        [](void*, int32_t id, void* stream, const void* host, void* handle, uint64_t offset,
           size_t bytes) {
          return transfer(id, stream, static_cast<char*>(handle) + offset, host, bytes,
                          cudaMemcpyHostToDevice);
        },
    .download =
        [](void*, int32_t id, void* stream, void* handle, uint64_t offset, size_t bytes,
           void* host) {
          return transfer(id, stream, host, static_cast<char*>(handle) + offset, bytes,
                          cudaMemcpyDeviceToHost);
        },
    .copy_tensor =
        [](void*, int32_t id, void* stream, const oar_tensor* from, const oar_tensor* to) {
          return on_device(id, [&] { copy_tensor(id, stream, *from, *to); });
        }};

constexpr oar_plugin_streams kStreams = {
    .struct_size = sizeof(oar_plugin_streams),
    .create =
        [](void*, int32_t id, void** result) {
          return on_device(id, [&] {
            cudaStream_t stream = nullptr;
            OAR_CUDA(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
            *result = stream;
          });
        },
    .destroy =
        [](void*, int32_t id, void* stream) {
          return on_device(id, [&] { OAR_CUDA(cudaStreamDestroy, as_stream(stream)); });
        },
    .synchronize =
        [](void*, int32_t id, void* stream) {
          return on_device(id, [&] { OAR_CUDA(cudaStreamSynchronize, as_stream(stream)); });
        },
    .synchronize_all =
        [](void*, int32_t id) {
          return on_device(id, [] { check(cudaDeviceSynchronize(), "cudaDeviceSynchronize"); });
        },
    .record_event = record_event,
    .wait_event =
        [](void*, int32_t id, void* stream, void* event) {
          return on_device(
              id, [&] { OAR_CUDA(cudaStreamWaitEvent, as_stream(stream), as_event(event), 0); });
        },
    .destroy_event =
        [](void*, int32_t id, void* event) {
          return on_device(id, [&] { OAR_CUDA(cudaEventDestroy, as_event(event)); });
        }};

}  // namespace oar::cuda
