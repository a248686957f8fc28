// What kernels take from CUDA. The emulator in tests/cuda has headers of the same names, so these
// few functions are all that differs between the two builds.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#define OAR_DEVICE __device__ __forceinline__
#define OAR_HOST_DEVICE __host__ __device__ __forceinline__
// For code that many kernels share, or that they seldom run.
#define OAR_OUT_OF_LINE static __device__ __attribute__((noinline, unused))

namespace oar::cuda {

inline constexpr int kWarpSize = 32;

// The unit of a 128-bit access.
using Packet = uint4;
using HalfPacket = uint2;
inline constexpr int kPacketBytes = sizeof(Packet);

#ifdef OAR_CUDA_EMULATED

using emulator::approximate_exp2;
using emulator::copy_async;
using emulator::in_cluster_block;
using emulator::load_half_packet;
using emulator::load_packet;
using emulator::shared_memory;
using emulator::store_half_packet;
using emulator::store_packet;
using emulator::sync_cluster;
using emulator::wait_for_copies;

#elif defined(__CUDACC__)

// The launch's shared memory, aligned for packets. Kernels declare none of their own, because the
// emulator could not give that an exact size.
OAR_DEVICE char* shared_memory() {
  extern __shared__ Packet shared_packets[];
  return reinterpret_cast<char*>(shared_packets);
}

OAR_DEVICE Packet load_packet(const void* from) { return *static_cast<const Packet*>(from); }
OAR_DEVICE void store_packet(void* to, Packet packet) { *static_cast<Packet*>(to) = packet; }
OAR_DEVICE HalfPacket load_half_packet(const void* from) {
  return *static_cast<const HalfPacket*>(from);
}
OAR_DEVICE void store_half_packet(void* to, HalfPacket half) {
  *static_cast<HalfPacket*>(to) = half;
}

// Starts an asynchronous copy of 4, 8 or 16 aligned bytes to shared memory. The data does not pass
// through registers. Before sm_80 there is no such instruction, and the copy is an ordinary one.
template <int kBytes>
OAR_DEVICE void copy_async(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  const size_t from = __cvta_generic_to_global(global);
  if constexpr (kBytes == kPacketBytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(kBytes)
                 : "memory");
  }
#else
  using Bits = std::conditional_t<kBytes == kPacketBytes, Packet,
                                  std::conditional_t<kBytes == 8, HalfPacket, unsigned>>;
  *static_cast<Bits*>(shared) = *static_cast<const Bits*>(global);
#endif
}

// Waits for the copies that this thread has started, and for no others.
OAR_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#else
  asm volatile("" ::: "memory");  // the copied bytes are read back as another type
#endif
}

// Within 2 ULP, in one instruction. Subnormal results are flushed.
OAR_DEVICE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// These two are for launches that DeviceInfo::has_clusters allows.
OAR_DEVICE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
#else
  __trap();
#endif
}

// The same place in the shared memory of another block of the cluster.
OAR_DEVICE const void* in_cluster_block(const void* shared, [[maybe_unused]] int block) {
#if __CUDA_ARCH__ >= 900
  return __cluster_map_shared_rank(shared, block);
#else
  return shared;
#endif
}

#endif

template <class T>
OAR_HOST_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
OAR_HOST_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

OAR_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
OAR_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The bytes since the last packet boundary.
OAR_HOST_DEVICE int misalignment(const void* address) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(address) % kPacketBytes);
}

}  // namespace oar::cuda
