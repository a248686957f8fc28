// Deliberately broken kernels, each beside its mended form: the emulator must tell them apart.
#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <vector>

#include "backends/cuda/runtime/platform.cuh"

namespace oar::cuda {
namespace {

using Floats = std::vector<float>;
using Kernel = void (*)(float* data, bool broken);

constexpr int kThreads = 64;
constexpr int kEveryOrder = 7;  // launches

struct Launch {
  unsigned blocks = 1;
  unsigned threads = kThreads;
  size_t shared_bytes = kThreads * sizeof(float);
  unsigned cluster = 1;
  int device = 0;
};

struct Outcome {
  std::string error;
  Floats data;  // starts as 0, 1, 2...
};

Outcome run(Kernel kernel, bool broken, const Launch& launch = {}) {
  Outcome outcome = {"", Floats(kThreads)};
  for (int i = 0; i < kThreads; ++i) outcome.data[i] = static_cast<float>(i);
  const size_t bytes = kThreads * sizeof(float);
  void* data = nullptr;
  cudaSetDevice(launch.device);
  cudaMalloc(&data, bytes);
  cudaMemcpyAsync(data, outcome.data.data(), bytes, cudaMemcpyHostToDevice, nullptr);
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension, {{launch.cluster, 1, 1}}};
  const cudaLaunchConfig_t config = {launch.blocks, launch.threads, launch.shared_bytes,
                                     nullptr,       &cluster,       1};
  const cudaError_t result = cudaLaunchKernelEx(&config, kernel, static_cast<float*>(data), broken);
  if (result != cudaSuccess) outcome.error = cudaGetErrorString(result);
  cudaMemcpyAsync(outcome.data.data(), data, bytes, cudaMemcpyDeviceToHost, nullptr);
  cudaFree(data);
  return outcome;
}

// What one element holds after a launch, in each order of threads and blocks. NaN is given as -1.
std::set<float> values_at(int index, Kernel kernel, bool broken, const Launch& launch = {}) {
  std::set<float> values;
  for (int i = 0; i < kEveryOrder; ++i) {
    const Outcome outcome = run(kernel, broken, launch);
    EXPECT_EQ(outcome.error, "");
    values.insert(std::isnan(outcome.data[index]) ? -1 : outcome.data[index]);
  }
  return values;
}

void expect_refusal(Kernel kernel, std::string_view reason, const Launch& launch = {}) {
  for (int i = 0; i < kEveryOrder; ++i) {
    const std::string error = run(kernel, true, launch).error;
    EXPECT_NE(error.find(reason), std::string::npos) << "got: " << error;
    EXPECT_EQ(run(kernel, false, launch).error, "");
  }
}

float* shared_floats() { return reinterpret_cast<float*>(shared_memory()); }

TEST(Emulator, ShowsAMissingBarrier) {
  const Kernel reverse = [](float* data, bool broken) {
    shared_floats()[threadIdx.x] = data[threadIdx.x];
    if (!broken) __syncthreads();
    data[threadIdx.x] = shared_floats()[kThreads - 1 - threadIdx.x];
  };
  EXPECT_EQ(values_at(0, reverse, false), std::set<float>{63});
  EXPECT_EQ(values_at(0, reverse, true), (std::set<float>{-1, 63}));
}

TEST(Emulator, ShowsAMissingBarrierBeforeReuse) {
  const Kernel twice = [](float* data, bool broken) {
    shared_floats()[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = shared_floats()[kThreads - 1 - threadIdx.x];
    if (!broken) __syncthreads();
    shared_floats()[threadIdx.x] = 100;
  };
  EXPECT_EQ(values_at(0, twice, false), std::set<float>{63});
  EXPECT_EQ(values_at(0, twice, true), (std::set<float>{63, 100}));
}

TEST(Emulator, ShowsBlocksThatDependOnEachOther) {
  const Kernel chain = [](float* data, bool broken) {
    if (blockIdx.x == 0 && broken) data[1] = 100;
    if (blockIdx.x == 1) data[0] = data[1];
  };
  EXPECT_EQ(values_at(0, chain, false, {.blocks = 2}), std::set<float>{1});
  EXPECT_EQ(values_at(0, chain, true, {.blocks = 2}), (std::set<float>{1, 100}));
}

TEST(Emulator, ShowsACopyThatIsUsedTooSoon) {
  const Kernel copy = [](float* data, bool broken) {
    copy_async<4>(shared_floats() + threadIdx.x, data + threadIdx.x);
    if (!broken) wait_for_copies();
    const float value = shared_floats()[threadIdx.x];
    wait_for_copies();
    data[threadIdx.x] = value;
  };
  EXPECT_EQ(values_at(5, copy, false), std::set<float>{5});
  EXPECT_EQ(values_at(5, copy, true), std::set<float>{-1});
}

TEST(Emulator, ShufflesWithinWarps) {
  const Kernel sum = [](float* data, bool /*broken*/) {
    for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
      data[threadIdx.x] += __shfl_xor_sync(0xffffffff, data[threadIdx.x], lanes);
    }
  };
  EXPECT_EQ(values_at(31, sum, false), std::set<float>{496});
  EXPECT_EQ(values_at(32, sum, false), std::set<float>{1520});
}

TEST(Emulator, FindsDeadlocks) {
  expect_refusal(
      [](float*, bool broken) {
        if (!broken || threadIdx.x != 40) __syncthreads();
      },
      "is in a deadlock at __syncthreads");
  expect_refusal(
      [](float*, bool broken) {
        if (!broken || threadIdx.x < 16) __shfl_xor_sync(0xffffffff, 1, 1);
      },
      "is in a deadlock at a shuffle");
  expect_refusal(
      [](float*, bool broken) {
        if (broken && threadIdx.x < 32) return __syncthreads();
        __syncthreads();
      },
      "waits at another barrier");
}

TEST(Emulator, RefusesMisalignedPackets) {
  expect_refusal([](float* data, bool broken) { load_packet(data + (broken ? 2 : 4)); },
                 "misaligned");
  expect_refusal([](float* data, bool broken) { store_packet(data + (broken ? 1 : 4), {}); },
                 "misaligned");
}

TEST(Emulator, RefusesToReadABlockThatHasEnded) {
  const Kernel peek = [](float*, bool broken) {
    sync_cluster();
    in_cluster_block(shared_memory(), static_cast<int>(1 - blockIdx.x));
    if (!broken) sync_cluster();
  };
  expect_refusal(peek, "a block that has ended", {.blocks = 2, .threads = 1, .cluster = 2});
}

TEST(Emulator, KeepsToTheDevicesLimits) {
  const auto error = [](const Launch& launch) {
    return run([](float*, bool) {}, false, launch).error;
  };
  EXPECT_EQ(error({.blocks = 8, .threads = 1024, .shared_bytes = 48 << 10, .cluster = 8}), "");
  EXPECT_EQ(error({.blocks = 0}), "a grid has 1 to 2^31 - 1 blocks");
  EXPECT_EQ(error({.threads = 1025}), "a block has 1 to 1024 threads");
  EXPECT_EQ(error({.shared_bytes = (48 << 10) + 1}),
            "the kernel is not allowed so much shared memory");
  EXPECT_EQ(error({.blocks = 16, .cluster = 16}), "a cluster has 1 to 8 blocks");
  EXPECT_EQ(error({.blocks = 3, .cluster = 2}), "a grid is whole clusters");
  EXPECT_EQ(error({.blocks = 2, .cluster = 2, .device = 1}), "the device has no clusters");
}

// This needs the sanitiser in the process.
TEST(EmulatorDeathTest, FindsOverruns) {
  const std::vector<Kernel> kernels = {
      [](float* data, bool broken) { data[threadIdx.x + broken] = 0; },
      [](float* data, bool broken) { shared_floats()[threadIdx.x] = data[threadIdx.x + broken]; },
      [](float*, bool broken) { shared_floats()[threadIdx.x + broken] = 0; },
      [](float* data, bool broken) {
        copy_async<16>(shared_memory(), data + kThreads - (broken ? 0 : 4));
        wait_for_copies();
      }};
  for (const Kernel kernel : kernels) {
    EXPECT_EQ(run(kernel, false).error, "");
    EXPECT_DEATH(run(kernel, true), "heap-buffer-overflow");
  }
}

}  // namespace
}  // namespace oar::cuda
