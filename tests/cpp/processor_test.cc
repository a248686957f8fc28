// Which instruction sets the cpu back end offers. CMake also runs this on emulated processors, and
// says in EXPECTED_PROVIDERS what each should get.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "backends/cpu/backend.h"
#include "system.h"

namespace oar::test {
namespace {

std::string expected_providers() {
  if (const char* given = std::getenv("EXPECTED_PROVIDERS")) return given;
#if defined(__aarch64__)
  return "neon baseline";
#elif !defined(__linux__)
  if (!__builtin_cpu_supports("avx2")) return "baseline";
  return __builtin_cpu_supports("avx512vl") ? "avx512 avx2 baseline" : "avx2 baseline";
#else
  // Linux lists a feature only if it saves its registers.
  std::ifstream file("/proc/cpuinfo");
  std::string flags;
  while (std::getline(file, flags) && !flags.starts_with("flags")) continue;
  flags += ' ';
  const auto has = [&](std::initializer_list<std::string> names) {
    return std::ranges::all_of(names, [&](const std::string& name) {
      return flags.find(' ' + name + ' ') != std::string::npos;
    });
  };
  if (!has({"avx2", "fma", "f16c", "bmi1", "bmi2"})) return "baseline";
  if (!has({"avx512f", "avx512cd", "avx512vl", "avx512dq", "avx512bw"})) return "avx2 baseline";
  return "avx512 avx2 baseline";
#endif
}

TEST(Processor, GetsEveryInstructionSetThatItCanRunAndNoOther) {
  set_variable("OARLOCK_CPU_ISA", "");
  std::string names;
  for (const Provider& provider : cpu::backend().providers) {
    names += (names.empty() ? "" : " ") + provider.name;
  }
  EXPECT_EQ(names, expected_providers());
}

}  // namespace
}  // namespace oar::test
