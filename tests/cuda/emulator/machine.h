// The emulated machine, which a test may inspect, or change before the back end opens it.
#pragma once

#include <cuda_runtime.h>

#include <vector>

namespace emulator {

struct Gpu {
  const char* name;
  int capability;  // 90 for sm_90
  int shared_bytes;
  bool has_context = false;
};

inline constexpr Gpu kT4 = {"an emulated T4", 75, 64 << 10};
inline constexpr Gpu kA10 = {"an emulated A10", 86, 99 << 10};
inline constexpr Gpu kH100 = {"an emulated H100", 90, 227 << 10};
inline constexpr Gpu kB200 = {"an emulated B200", 100, 227 << 10};

struct Machine {
  std::vector<Gpu> gpus = {kH100, kA10};
  int driver = CUDART_VERSION;
  // The architectures that the kernels stand to have been built for.
  std::vector<int> machine_code = {80, 90};
  std::vector<int> ptx = {90};
};

// With these, a test plays the part of another library that has a stream of its own.
struct Runtime {
  decltype(&cudaStreamCreateWithFlags) create_stream;
  decltype(&cudaMemsetAsync) fill;
  decltype(&cudaStreamSynchronize) synchronize;
};

}  // namespace emulator

extern "C" {

[[gnu::visibility("default")]] emulator::Machine* oar_emulator_machine();
[[gnu::visibility("default")]] extern const emulator::Runtime oar_emulator_runtime;
// Points to the number of the GPU whose context is current in this thread, or to -1.
[[gnu::visibility("default")]] int* oar_emulator_context();
// While this is on, queued work runs as late as it may: when the host waits for it, directly or
// through events. Otherwise it runs at once.
[[gnu::visibility("default")]] void oar_emulator_delay_work(bool on);
}
