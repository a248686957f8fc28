// The back end on machines and builds other than the emulator's usual ones.
#include "emulator/machine.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <oarlock/oarlock.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/builtin.h"
#include "conformance/runner/trial.h"
#include "emulator/grid.h"
#include "runtime/driver.h"

namespace oar::conformance {
namespace {

using emulator::kA10;
using emulator::kB200;
using emulator::kH100;
using emulator::kT4;
using emulator::Machine;

#define EMULATOR(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen(OAR_EMULATED_PLUGIN, RTLD_NOW), #function))

unsigned largest_cluster = 0;

// The back end looks at its machine once, so each machine gets a process. These tests must run
// before any that opens the device, which gtest ensures for a suite of this name.
template <class Test>
void on(const Machine& machine, Test test) {
  std::fflush(stdout);
  if (const pid_t child = fork(); child != 0) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    return;
  }
  *EMULATOR(oar_emulator_machine)() = machine;
  EMULATOR(oar_emulator_observe)
  ([](const emulator::Shape& shape) {
    largest_cluster = std::max(largest_cluster, shape.cluster);
  });
  EXPECT_EQ(oar_load_plugin(OAR_EMULATED_PLUGIN), OAR_OK) << oar_last_error();
  EXPECT_NO_THROW(test());
  std::fflush(stdout);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

std::string failure_of(const char* device, const char* op, const Case& spec,
                       DType dtype = DType::kF32) {
  return run_trial({builtin_registry(), device, nullptr}, find_op(op), dtype, spec).failure;
}

std::string long_softmax(const char* device = "cuda-emulated") {
  return failure_of(device, "softmax", {.shape = {1, 40001}, .axis = 1, .plain = true});
}

std::string why_not(const char* name) {
  oar_device device = {};
  return oar_find_device(name, &device) == OAR_OK ? "" : oar_last_error();
}

std::vector<std::string> models() {
  return builtin_registry().device_named("cuda-emulated").driver().device_names();
}

std::vector<bool> contexts() {
  std::vector<bool> made;
  for (const auto& gpu : EMULATOR(oar_emulator_machine)()->gpus) made.push_back(gpu.has_context);
  return made;
}

TEST(MachineDeathTest, MakesAContextOnlyOnTheGpuInUse) {
  on({.gpus = {kH100, kH100}}, [] {
    EXPECT_EQ(models(), std::vector<std::string>(2, kH100.name));
    EXPECT_EQ(contexts(), (std::vector{false, false}));
    EXPECT_EQ(long_softmax("cuda-emulated:1"), "");
    const Case head = {.shape = {4, 5}, .axis = -1, .width = 3, .plain = true};
    EXPECT_EQ(failure_of("cuda-emulated:1", "linear_cross_entropy", head), "");
    EXPECT_EQ(contexts(), (std::vector{false, true}));
  });
}

TEST(MachineDeathTest, RestoresTheCallersContext) {
  on({}, [] {
    int& current = *EMULATOR(oar_emulator_context)();
    for (const int callers : {1, -1, 0}) {
      for (const char* device : {"cuda-emulated:0", "cuda-emulated:1"}) {
        current = callers;
        EXPECT_EQ(failure_of(device, "relu", {.shape = {3}}), "");
        EXPECT_EQ(current, callers) << device;
      }
    }
  });
}

TEST(MachineDeathTest, UsesClustersOnlyIfTheLoadedCodeHasThem) {
  const auto expect_clusters = [](bool used) {
    return [=] {
      EXPECT_EQ(long_softmax(), "");
      EXPECT_EQ(largest_cluster > 1, used);
    };
  };
  on({.gpus = {kH100}, .machine_code = {80}, .ptx = {80}}, expect_clusters(false));
  on({.gpus = {kB200}, .machine_code = {90}, .ptx = {80}}, expect_clusters(false));
  on({.gpus = {kH100}, .machine_code = {90}, .ptx = {80}}, expect_clusters(true));
  on({.gpus = {kB200}, .machine_code = {80, 90}, .ptx = {90}}, expect_clusters(true));
}

TEST(MachineDeathTest, IsUnavailableWithoutCodeThatTheDriverCanLoad) {
  const auto expect_refusal = [](const char* reason) {
    return [=] {
      const std::string message = why_not("cuda-emulated");
      EXPECT_TRUE(message.ends_with(reason)) << message;
      EXPECT_EQ(contexts(), std::vector{false});
    };
  };
  on({.gpus = {kB200}, .driver = 12080},
     expect_refusal("is unavailable: this build has no machine code for sm_100, and its PTX needs "
                    "a driver for CUDA 13.0, not 12.8; build Oarlock with CUDAARCHS=100"));
  on({.gpus = {kT4}}, expect_refusal("for sm_75; build Oarlock with CUDAARCHS=75"));
  on({.gpus = {kH100}, .machine_code = {80}, .ptx = {}}, expect_refusal("CUDAARCHS=90"));
  on({.gpus = {kA10}, .machine_code = {89}, .ptx = {89}}, expect_refusal("CUDAARCHS=86"));
  on({.gpus = {kB200}, .driver = 12080, .machine_code = {100}},
     [] { EXPECT_EQ(long_softmax(), ""); });
}

TEST(MachineDeathTest, AGpuWithoutCodeDoesNotStopTheOthers) {
  on({.gpus = {kT4, kH100}}, [] {
    EXPECT_EQ(long_softmax("cuda-emulated:1"), "");
    EXPECT_TRUE(models()[0].starts_with("an emulated T4, which is unavailable: this build has no"));
    void* memory = nullptr;
    EXPECT_EQ(oar_allocate(builtin_registry().device_named("cuda-emulated:0").memory(), 4, &memory),
              OAR_UNSUPPORTED);
    EXPECT_TRUE(std::string(oar_last_error()).ends_with("CUDAARCHS=75")) << oar_last_error();
  });
}

// These sizes fill the largest tiles of GPUs with more shared memory, and those of a T4.
TEST(MachineDeathTest, EveryOpFitsTheSharedMemoryOfAT4) {
  on({.gpus = {kT4}, .machine_code = {75}, .ptx = {}}, [] {
    for (const OpDecl& op : all_ops()) {
      if (!op.has_axis() || op.projection >= 0 || op.halves_axis()) continue;
      for (const int64_t classes : {128, 144, 256}) {
        const Case spec = {.shape = {classes, 9}, .axis = 0, .plain = true};
        EXPECT_EQ(failure_of("cuda-emulated", op.name.c_str(), spec, DType::kF64), "") << op.name;
      }
    }
    for (const int64_t classes : {9216, 16384}) {
      EXPECT_EQ(failure_of("cuda-emulated", "softmax", {.shape = {1, classes}, .axis = 1}), "");
    }
  });
}

}  // namespace
}  // namespace oar::conformance
