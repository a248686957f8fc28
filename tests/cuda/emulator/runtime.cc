// The runtime's functions. They refuse what a device would, and memory or a stream of another
// device.
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "grid.h"
#include "machine.h"
#include "queue.h"

struct CUstream_st {
  int device;
  std::shared_ptr<emulator::Queue> queue = std::make_shared<emulator::Queue>();
};

struct CUevent_st {
  std::shared_ptr<emulator::Queue> queue;
  size_t position = 0;
};

namespace {

using emulator::Queue;

constexpr int kFirstWithClusters = 90;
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
  emulator::Machine machine;
  std::set<cudaStream_t> streams;
  std::map<int, CUstream_st> default_streams;  // by device
  bool delays_work = false;
  std::map<std::pair<const void*, int>, int> allowed_shared_bytes;  // by kernel and device
  unsigned launches = 0;
  emulator::Observer observer = nullptr;
};

State& state() {
  static auto* lasting = new State;
  return *lasting;
}

thread_local int context = -1;
thread_local std::string last_failure;

cudaError_t fail(std::string reason, cudaError_t error = cudaErrorInvalidValue) {
  last_failure = std::move(reason);
  return error;
}

// As in CUDA, the first call that needs a context makes one, on device 0 if none was chosen.
int current_device() {
  if (context < 0) cudaSetDevice(0);
  return context;
}

const emulator::Gpu& current_gpu() { return state().machine.gpus.at(current_device()); }

// The architecture of the code that the driver would load for the current device, or else 0.
int loaded_code() {
  const emulator::Machine& machine = state().machine;
  const int capability = current_gpu().capability;
  const auto latest = [&](const std::vector<int>& built, int earliest) {
    int found = 0;
    for (const int code : built) {
      if (code >= earliest && code <= capability) found = std::max(found, code);
    }
    return found;
  };
  const int ready = latest(machine.machine_code, capability / 10 * 10);
  return ready != 0 || machine.driver < CUDART_VERSION ? ready : latest(machine.ptx, 0);
}

cudaError_t no_code() {
  return fail("no kernel image is available for the device", cudaErrorNoKernelImageForDevice);
}

bool is_allocated(const void* address, size_t bytes) {
  const auto* start = static_cast<const char*>(address);
  const auto found = state().allocations.lower_bound(start);
  return found != state().allocations.end() && found->second.device == current_device() &&
         start + bytes <= found->first + found->second.bytes;
}

// Runs body(the stream) with the emulator to itself.
template <class Body>
cudaError_t on_stream(cudaStream_t stream, Body body) {
  const int device = current_device();
  const std::scoped_lock lock(state().mutex);
  if (stream == nullptr) {
    return body(state().default_streams.try_emplace(device, CUstream_st{device}).first->second);
  }
  if (!state().streams.contains(stream) || stream->device != device) {
    return fail("the stream is not one of the current device's");
  }
  return body(*stream);
}

cudaError_t enqueue(CUstream_st& stream, Queue::Work work) {
  stream.queue->push(std::move(work));
  return state().delays_work ? cudaSuccess : stream.queue->run_all();
}

cudaError_t finish(CUstream_st& stream) { return stream.queue->run_all(); }

cudaError_t run_kernel(const emulator::Kernel& kernel, const emulator::Shape& shape) {
  // Seven is prime to the number of launches in a call, so each of them meets every order.
  const auto order = static_cast<emulator::Order>(state().launches++ % 7 % 3);
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  std::string failure = run_grid(kernel, shape, order);
  std::fesetenv(&callers);
  return failure.empty() ? cudaSuccess : fail(std::move(failure), cudaErrorLaunchFailure);
}

const char* broken_limit(const emulator::Shape& shape, const void* function) {
  if (shape.blocks == 0 || shape.blocks > INT32_MAX) return "a grid has 1 to 2^31 - 1 blocks";
  if (shape.threads == 0 || shape.threads > 1024) return "a block has 1 to 1024 threads";
  const auto allowed = state().allowed_shared_bytes.find({function, current_device()});
  const bool asked = allowed != state().allowed_shared_bytes.end();
  if (std::cmp_greater(shape.shared_bytes, asked ? allowed->second : kDefaultSharedBytes)) {
    return "the kernel is not allowed so much shared memory";
  }
  if (shape.cluster != 1 && loaded_code() < kFirstWithClusters) {
    return current_gpu().capability < kFirstWithClusters
               ? "the device has no clusters"
               : "code from before sm_90 traps in a cluster";
  }
  if (shape.cluster == 0 || shape.cluster > 8) return "a cluster has 1 to 8 blocks";
  return shape.blocks % shape.cluster == 0 ? nullptr : "a grid is whole clusters";
}

}  // namespace

const char* cudaGetErrorString(cudaError_t /*error*/) { return last_failure.c_str(); }
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDeviceSynchronize() {
  return on_stream(nullptr, [](CUstream_st& by_default) {
    cudaError_t result = finish(by_default);
    for (cudaStream_t stream : state().streams) {
      if (stream->device == by_default.device && result == cudaSuccess) result = finish(*stream);
    }
    return result;
  });
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = state().machine.driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(state().machine.gpus.size());
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* id) {
  *id = std::max(context, 0);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int id) {
  const std::scoped_lock lock(state().mutex);
  if (id < 0 || id >= std::ssize(state().machine.gpus)) return fail("there is no such device");
  state().machine.gpus[id].has_context = true;
  context = id;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int id) {
  const emulator::Gpu& gpu = state().machine.gpus.at(id);
  *value = std::array{gpu.capability / 10, gpu.capability % 10, gpu.shared_bytes,
                      int{gpu.capability >= kFirstWithClusters}}[attribute];
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int id) {
  std::snprintf(properties->name, sizeof properties->name, "%s", state().machine.gpus.at(id).name);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  attributes->ptxVersion = loaded_code();
  return attributes->ptxVersion != 0 ? cudaSuccess : no_code();
}

// Of the exact size, so that the sanitiser sees any overrun, and full of NaN.
cudaError_t cudaMalloc(void** address, size_t bytes) {
  if (bytes > kLargestAllocation || posix_memalign(address, kAllocationAlignment, bytes) != 0) {
    return fail("out of memory", cudaErrorMemoryAllocation);
  }
  if (bytes <= kMostFilled) std::memset(*address, 0xff, bytes);
  const int device = current_device();
  const std::scoped_lock lock(state().mutex);
  state().allocations[static_cast<char*>(*address)] = {bytes, device};
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  if (const cudaError_t result = cudaDeviceSynchronize(); result != cudaSuccess) return result;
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
  return on_stream(stream, [&](CUstream_st& own) {
    if ((kind != cudaMemcpyDeviceToHost && !is_allocated(to, bytes)) ||
        (kind != cudaMemcpyHostToDevice && !is_allocated(from, bytes))) {
      return fail("the bytes are not within an allocation of the current device");
    }
    const cudaError_t result = enqueue(own, [=] {
      std::memcpy(to, from, bytes);
      return cudaSuccess;
    });
    // CUDA has finished with ordinary host memory by the time that it returns.
    return result != cudaSuccess || kind == cudaMemcpyDeviceToDevice ? result : finish(own);
  });
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return on_stream(stream, [&](CUstream_st& own) {
    if (!is_allocated(to, bytes)) return fail("the bytes are not within an allocation");
    return enqueue(own, [=] {
      std::memset(to, byte, bytes);
      return cudaSuccess;
    });
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st{current_device()};
  const std::scoped_lock lock(state().mutex);
  state().streams.insert(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return on_stream(stream, [&](CUstream_st& own) {
    const cudaError_t result = finish(own);
    state().streams.erase(stream);
    delete stream;
    return result;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return on_stream(stream, finish); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return on_stream(stream, [&](CUstream_st& own) {
    return enqueue(own, [mark = *event] {
      return mark.queue != nullptr ? mark.queue->run_until(mark.position) : cudaSuccess;
    });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return on_stream(stream, [&](CUstream_st& own) {
    *event = {own.queue, own.queue->end()};
    return cudaSuccess;
  });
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
  if (bytes > current_gpu().shared_bytes) return fail("the device has less shared memory");
  const std::scoped_lock lock(state().mutex);
  state().allowed_shared_bytes[{function, current_device()}] = bytes;
  return cudaSuccess;
}

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, const Kernel& kernel) {
  const Shape shape = {config.gridDim.x, config.blockDim.x,
                       config.numAttrs > 0 ? config.attrs->val.clusterDim.x : 1,
                       config.dynamicSmemBytes};
  return on_stream(config.stream, [&](CUstream_st& own) {
    if (loaded_code() == 0) return no_code();
    if (const char* limit = broken_limit(shape, kernel.function)) return fail(limit);
    if (state().observer != nullptr) state().observer(shape);
    std::vector<uint4> arguments(kernel.argument_bytes / sizeof(uint4) + 1);
    std::memcpy(arguments.data(), kernel.arguments, kernel.argument_bytes);
    return enqueue(own, [later = kernel, shape, arguments = std::move(arguments)]() mutable {
      later.arguments = arguments.data();
      return run_kernel(later, shape);
    });
  });
}

void oar_emulator_observe(emulator::Observer observer) { state().observer = observer; }
emulator::Machine* oar_emulator_machine() { return &state().machine; }
const emulator::Runtime oar_emulator_runtime = {cudaStreamCreateWithFlags, cudaMemsetAsync,
                                                cudaStreamSynchronize};
int* oar_emulator_context() { return &context; }
void oar_emulator_delay_work(bool on) { state().delays_work = on; }
