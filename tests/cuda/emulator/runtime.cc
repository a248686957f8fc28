// The runtime's functions. They refuse what a device would, and memory or a stream of another
// device.
#include <cuda_runtime.h>

#include <array>
#include <cfenv>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "grid.h"

struct CUstream_st {};
struct CUevent_st {};

namespace {

struct DeviceInfo {
  int major;
  int minor;
  int shared_bytes;
  bool has_clusters;
};

// An H100's limits, and those of the least device that the back end supports.
constexpr std::array<DeviceInfo, 2> kDevices = {{{9, 0, 227 << 10, true}, {8, 6, 99 << 10, false}}};
constexpr int kDefaultSharedBytes = 48 << 10;
constexpr size_t kAllocationAlignment = 256;
constexpr size_t kLargestAllocation = size_t{80} << 30;
constexpr size_t kMostFilled = 256 << 20;  // larger allocations stay sparse

struct Allocation {
  size_t bytes;
  int device;
};

struct State {
  std::mutex mutex;
  std::map<const char*, Allocation, std::greater<>> allocations;
  std::map<cudaStream_t, int> streams;
  std::map<std::pair<const void*, int>, int> allowed_shared_bytes;  // by kernel and device
  unsigned launches = 0;
  emulator::Observer observer = nullptr;
};

State& state() {
  static auto* lasting = new State;
  return *lasting;
}

thread_local int current_device = 0;
thread_local std::string last_failure;

cudaError_t fail(std::string reason, cudaError_t error = cudaErrorInvalidValue) {
  last_failure = std::move(reason);
  return error;
}

bool is_allocated(const void* address, size_t bytes) {
  const auto* start = static_cast<const char*>(address);
  const auto found = state().allocations.lower_bound(start);
  return found != state().allocations.end() && found->second.device == current_device &&
         start + bytes <= found->first + found->second.bytes;
}

// Runs `body` with the emulator to itself.
template <class Body>
cudaError_t on_stream(cudaStream_t stream, Body body) {
  const std::scoped_lock lock(state().mutex);
  const auto found = state().streams.find(stream);
  if (stream != nullptr && (found == state().streams.end() || found->second != current_device)) {
    return fail("the stream is not one of the current device's");
  }
  return body();
}

cudaError_t nothing() { return cudaSuccess; }

const char* broken_limit(const emulator::Shape& shape, const void* function) {
  if (shape.blocks == 0 || shape.blocks > INT32_MAX) return "a grid has 1 to 2^31 - 1 blocks";
  if (shape.threads == 0 || shape.threads > 1024) return "a block has 1 to 1024 threads";
  const auto allowed = state().allowed_shared_bytes.find({function, current_device});
  const bool asked = allowed != state().allowed_shared_bytes.end();
  if (std::cmp_greater(shape.shared_bytes, asked ? allowed->second : kDefaultSharedBytes)) {
    return "the kernel is not allowed so much shared memory";
  }
  if (shape.cluster != 1 && !kDevices[current_device].has_clusters)
    return "the device has no clusters";
  if (shape.cluster == 0 || shape.cluster > 8) return "a cluster has 1 to 8 blocks";
  return shape.blocks % shape.cluster == 0 ? nullptr : "a grid is whole clusters";
}

}  // namespace

const char* cudaGetErrorString(cudaError_t /*error*/) { return last_failure.c_str(); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices.size();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* id) {
  *id = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int id) {
  if (id < 0 || id >= std::ssize(kDevices)) return fail("there is no such device");
  current_device = id;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int id) {
  const DeviceInfo& device = kDevices.at(id);
  *value = std::array{device.major, device.minor, device.shared_bytes,
                      int{device.has_clusters}}[attribute];
  return cudaSuccess;
}

// Of the exact size, so that the sanitiser sees any overrun, and full of NaN.
cudaError_t cudaMalloc(void** address, size_t bytes) {
  if (bytes > kLargestAllocation || posix_memalign(address, kAllocationAlignment, bytes) != 0) {
    return fail("out of memory", cudaErrorMemoryAllocation);
  }
  if (bytes <= kMostFilled) std::memset(*address, 0xff, bytes);
  const std::scoped_lock lock(state().mutex);
  state().allocations[static_cast<char*>(*address)] = {bytes, current_device};
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  const std::scoped_lock lock(state().mutex);
  if (state().allocations.erase(static_cast<char*>(address)) == 0) {
    return fail("the address is not that of an allocation");
  }
  std::free(address);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return cudaMalloc(address, bytes);
}

cudaError_t cudaHostGetDevicePointer(void** address, void* host, unsigned /*flags*/) {
  *address = host;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return on_stream(stream, [&] {
    if ((kind != cudaMemcpyDeviceToHost && !is_allocated(to, bytes)) ||
        (kind != cudaMemcpyHostToDevice && !is_allocated(from, bytes))) {
      return fail("the bytes are not within an allocation of the current device");
    }
    std::memcpy(to, from, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return on_stream(stream, [&] {
    if (!is_allocated(to, bytes)) return fail("the bytes are not within an allocation");
    std::memset(to, byte, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(state().mutex);
  *stream = new CUstream_st;
  state().streams[*stream] = current_device;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return on_stream(stream, [&] {
    state().streams.erase(stream);
    delete stream;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return on_stream(stream, nothing); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t /*event*/, unsigned /*flags*/) {
  return on_stream(stream, nothing);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t /*event*/, cudaStream_t stream) {
  return on_stream(stream, nothing);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  thread_local cudaStreamCaptureMode own = cudaStreamCaptureModeGlobal;
  std::swap(own, *mode);
  return cudaSuccess;
}

cudaError_t emulator::allow_shared_bytes(const void* function, int bytes) {
  if (bytes > kDevices[current_device].shared_bytes)
    return fail("the device has less shared memory");
  const std::scoped_lock lock(state().mutex);
  state().allowed_shared_bytes[{function, current_device}] = bytes;
  return cudaSuccess;
}

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, const Kernel& kernel) {
  const Shape shape = {config.gridDim.x, config.blockDim.x,
                       config.numAttrs > 0 ? config.attrs->val.clusterDim.x : 1,
                       config.dynamicSmemBytes};
  return on_stream(config.stream, [&] {
    if (const char* limit = broken_limit(shape, kernel.function)) return fail(limit);
    if (state().observer != nullptr) state().observer(shape);
    // Seven is prime to the number of launches in a call, so each of them meets every order.
    const auto order = static_cast<Order>(state().launches++ % 7 % 3);
    std::fenv_t callers;
    std::fegetenv(&callers);
    std::fesetenv(FE_DFL_ENV);
    std::string failure = run_grid(kernel, shape, order);
    std::fesetenv(&callers);
    return failure.empty() ? cudaSuccess : fail(std::move(failure), cudaErrorLaunchFailure);
  });
}

void oar_emulator_observe(emulator::Observer observer) { state().observer = observer; }
