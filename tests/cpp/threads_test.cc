#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <atomic>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "platform/cpu_budget.h"
#include "platform/thread_pool.h"
#include "support.h"
#include "system.h"

namespace oar::test {
namespace {

namespace fs = std::filesystem;

template <class Body>
void for_each_item(int64_t count, Body body) {
  const oar_executor pool = pool_executor();
  const oar_task_fn task = [](int64_t begin, int64_t end, void* argument) {
    for (int64_t i = begin; i < end; ++i) (*static_cast<Body*>(argument))(i);
  };
  pool.parallel_for(pool.self, count, task, &body);
}

bool visits_each_item_once(int64_t count) {
  std::vector<std::atomic<int>> visits(count);
  for_each_item(count, [&](int64_t i) { ++visits[i]; });
  return std::ranges::all_of(visits, [](const std::atomic<int>& n) { return n == 1; });
}

// The limit only keeps a fault from hanging the run.
template <class Condition>
bool eventually(Condition done) {
  for (int i = 0; i < 30000 && !done(); ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return done();
}

// Each item waits for the others, so this needs that many threads at once.
bool runs_together(int threads) {
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  for_each_item(threads, [&](int64_t) {
    ++arrived;
    met += eventually([&] { return arrived == threads; }) ? 1 : 0;
  });
  return met == threads;
}

class ThreadPool : public testing::Test {
 protected:
  void SetUp() override { set_pool_threads(4); }
  void TearDown() override { set_pool_threads(0); }
};

TEST_F(ThreadPool, VisitsEachItemOnceAsItsSizeChanges) {
  for (const int threads : {4, 1, 7, 2}) {
    set_pool_threads(threads);
    for (const int count : {0, 1, 2, 3, 8, 1001}) EXPECT_TRUE(visits_each_item_once(count));
    EXPECT_TRUE(runs_together(threads));
  }
}

TEST_F(ThreadPool, ServesConcurrentAndNestedCallers) {
  std::vector<std::jthread> callers;
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([] {
      for (int round = 0; round < 200; ++round) EXPECT_TRUE(visits_each_item_once(round));
      for_each_item(5, [](int64_t) { EXPECT_TRUE(visits_each_item_once(9)); });
    });
  }
}

#ifndef _WIN32
TEST_F(ThreadPool, StartsAnewAfterAFork) {
  ASSERT_TRUE(runs_together(4));
  const pid_t child = fork();
  ASSERT_NE(child, -1);
  if (child == 0) _exit(runs_together(4) && visits_each_item_once(100) ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runs_together(4));
}
#endif

#ifdef __linux__
TEST_F(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  ASSERT_TRUE(runs_together(4));
  EXPECT_TRUE(eventually([] {
    int awake = 0;
    for (const fs::directory_entry& thread : fs::directory_iterator("/proc/self/task")) {
      std::string stat;
      std::getline(std::ifstream(thread.path() / "stat"), stat);
      if (thread.path().filename() != std::to_string(getpid())) {
        awake += stat.find(") S ") == std::string::npos ? 1 : 0;
      }
    }
    return awake == 0;
  }));
  EXPECT_TRUE(runs_together(4));
}
#endif

TEST_F(ThreadPool, TakesItsDefaultFromTheEnvironment) {
  const char* const name = "OARLOCK_NUM_THREADS";
  const std::string previous = getenv(name) != nullptr ? getenv(name) : "";
  for (const char* bad : {"0", "-1", "two", "3x", "257"}) {
    set_variable(name, bad);
    EXPECT_THROW(set_pool_threads(0), Error) << bad;
  }
  set_variable(name, "3");
  set_pool_threads(0);
  EXPECT_EQ(pool_threads(), 3);
  set_variable(name, previous);
}

#ifdef __linux__
class Cgroups : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& file, std::string_view text) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text;
  }
  std::optional<int> limit() const { return cgroup_processor_limit(root_ / "membership", root_); }

 private:
  fs::path root_ = fs::path(testing::TempDir()) / concat("oarlock-cgroups-", getpid());
};

TEST_F(Cgroups, Version2TakesTheTightestAncestorRoundedUp) {
  write("membership", "0::/outer/inner\n");
  write("outer/inner/cpu.max", "max 100000\n");
  EXPECT_EQ(limit(), std::nullopt);
  write("outer/inner/cpu.max", "800000 100000\n");
  EXPECT_EQ(limit(), 8);
  write("outer/cpu.max", "250000 100000\n");
  EXPECT_EQ(limit(), 3);
  write("cpu.max", "5000 100000\n");
  EXPECT_EQ(limit(), 1);
}

TEST_F(Cgroups, Version1ReadsTheCpuControllerAlone) {
  write("membership", "5:cpuset:/job\n4:cpu,cpuacct:/job\n");
  write("cpuset/job/cpu.cfs_quota_us", "100000\n");
  write("cpuset/job/cpu.cfs_period_us", "100000\n");
  write("cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
  write("cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(limit(), std::nullopt);
  write("cpu,cpuacct/job/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(limit(), 2);
}

TEST_F(Cgroups, MissingOrGarbledFilesMeanNoLimit) {
  EXPECT_EQ(limit(), std::nullopt);
  write("membership", "0::/\nnonsense");
  write("cpu.max", "100000 0\n");
  EXPECT_EQ(limit(), std::nullopt);
}
#endif

}  // namespace
}  // namespace oar::test
