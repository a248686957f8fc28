#include "process.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

namespace oar::test {
namespace {

constexpr unsigned kSecondsUntilHung = 900;

// NOLINTNEXTLINE(bugprone-exception-escape): an exception is to end the child
[[noreturn]] void be_child(const std::function<void()>& body) noexcept {
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  const int earlier = result.total_part_count();
  alarm(kSecondsUntilHung);
  body();
  std::fflush(stdout);
  _exit(result.total_part_count() == earlier ? 0 : 1);
}

}  // namespace

bool in_child(const std::function<void()>& body) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) be_child(body);
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << "in the child";
  return status == 0;
}

long process_status(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) {
  }
  long number = 0;
  EXPECT_TRUE(status >> number) << field;
  return number;
}

}  // namespace oar::test
