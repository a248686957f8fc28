// The part of CUDA that the back end uses, for an ordinary C++ compiler. Kernels run a block or a
// cluster at a time, with a fibre for each thread.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

#include <cstddef>
#include <cstdint>
#include <cstring>

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define CUDART_VERSION 13000

// ---- The host's side ----

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorNoDevice,
  cudaErrorNoKernelImageForDevice,
  cudaErrorLaunchFailure
};
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrClusterLaunch
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaLaunchAttributeID { cudaLaunchAttributeClusterDimension };
enum { cudaHostAllocMapped = 2, cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2 };

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

struct alignas(8) uint2 {
  unsigned x, y;
};
struct uint3 {
  unsigned x, y, z;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct dim3 {
  dim3(unsigned width = 1) : x(width) {}  // the back end's launches have one dimension
  unsigned x;
};

struct cudaDeviceProp {
  char name[256];
};

struct cudaFuncAttributes {
  int ptxVersion;
};

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    uint3 clusterDim;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

const char* cudaGetErrorString(cudaError_t error);  // of this thread's last failure
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* id);
cudaError_t cudaSetDevice(int id);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int id);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int id);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaMalloc(void** address, size_t bytes);
cudaError_t cudaFree(void* address);
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned flags);
cudaError_t cudaHostGetDevicePointer(void** address, void* host, unsigned flags);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);

namespace emulator {

struct Kernel {
  const void* function;
  void (*run_thread)(const void* arguments);
  const void* arguments;  // they may be copied as bytes
  size_t argument_bytes;
};

cudaError_t allow_shared_bytes(const void* function, int bytes);
cudaError_t launch(const cudaLaunchConfig_t& config, const Kernel& kernel);

}  // namespace emulator

template <class T>
cudaError_t cudaGetSymbolAddress(void** address, T& symbol) {
  *address = &symbol;
  return cudaSuccess;
}

template <class Function>
cudaError_t cudaFuncSetAttribute(Function* kernel, cudaFuncAttribute /*attribute*/, int value) {
  return emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), value);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "too many bytes of parameters");
  const auto thread = [=] { kernel(arguments...); };
  return emulator::launch(
      *config, {reinterpret_cast<const void*>(kernel),
                [](const void* body) { (*static_cast<decltype(&thread)>(body))(); }, &thread,
                sizeof thread});
}

// ---- The device's side ----

extern dim3 threadIdx;
extern dim3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

namespace emulator {

// The twins of those in backends/cuda/runtime/platform.cuh.
char* shared_memory();
void require_aligned(const void* address, int bytes);
template <class T>
T& aligned(const void* address) {
  require_aligned(address, sizeof(T));
  return *static_cast<T*>(const_cast<void*>(address));
}
inline uint4 load_packet(const void* from) { return aligned<uint4>(from); }
inline uint2 load_half_packet(const void* from) { return aligned<uint2>(from); }
inline void store_packet(void* to, uint4 packet) { aligned<uint4>(to) = packet; }
inline void store_half_packet(void* to, uint2 half) { aligned<uint2>(to) = half; }
void start_copy(void* shared, const void* global, int bytes);
template <int kBytes>
void copy_async(void* shared, const void* global) {
  start_copy(shared, global, kBytes);
}
void wait_for_copies();
float approximate_exp2(float x);
void sync_cluster();
const void* in_cluster_block(const void* shared, int block);

uint64_t shuffle(unsigned mask, uint64_t value, unsigned source_lane);

}  // namespace emulator

// Threads that meet at a barrier must come from the same line.
void __syncthreads(int line = __builtin_LINE());
void __syncwarp(unsigned mask = 0xffffffff);
inline void __threadfence() {}
inline void __threadfence_system() {}

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulator::shuffle(mask, bits, lane % 32);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned lanes) {
  return __shfl_sync(mask, value, threadIdx.x ^ lanes);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  unsigned votes = vote ? 1U << (threadIdx.x % 32) : 0;
  for (unsigned lanes = 1; lanes < 32; lanes *= 2) votes |= __shfl_xor_sync(mask, votes, lanes);
  return votes;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((uint64_t{high} << 32 | low) >> shift % 32);
}

// Fibres change only at barriers and shuffles. There is none for floats, whose sums must repeat.
inline int atomicExch(int* at, int value) {
  const int old = *at;
  *at = value;
  return old;
}

inline int atomicCAS(int* at, int expected, int value) {
  return atomicExch(at, *at == expected ? value : *at);
}

inline unsigned atomicAdd(unsigned* at, unsigned value) {
  const unsigned old = *at;
  *at = old + value;
  return old;
}

inline unsigned atomicMax(unsigned* at, unsigned value) {
  const unsigned old = *at;
  if (value > old) *at = value;
  return old;
}

// NOLINTEND(bugprone-reserved-identifier)
