// What each system's folder in src/platform must do alike.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstring>
#include <fstream>
#include <future>
#include <limits>
#include <thread>

#include "base/error.h"
#include "platform/cpu_budget.h"
#include "platform/default_float_mode.h"
#include "platform/libraries.h"
#include "platform/pages.h"
#include "platform/process.h"
#include "system.h"

namespace oar::test {
namespace {

namespace fs = std::filesystem;

TEST(Platform, KnowsTheMachine) {
  EXPECT_GE(available_processors(), 1);
  EXPECT_LE(available_processors(), std::thread::hardware_concurrency());
  EXPECT_GE(cache_bytes(), 2 << 20);
  EXPECT_GT(physical_memory_bytes(), size_t{256} << 20);
}

TEST(Platform, TellsFreshPagesFromWrittenOnes) {
  std::byte* block = map_pages(kLargeBlockBytes);
  EXPECT_TRUE(is_fresh(block, kLargeBlockBytes));
  std::memset(block, 1, kLargeBlockBytes);
  EXPECT_FALSE(is_fresh(block, kLargeBlockBytes));
  EXPECT_TRUE(make_reclaimable(block, kLargeBlockBytes));
  unmap_pages(block, kLargeBlockBytes);
}

TEST(Platform, UnmapsAPartAndKeepsTheRest) {
  std::byte* block = map_pages(3 * kHugePageBytes);
  std::byte* middle = block + kHugePageBytes;
  *middle = std::byte{7};
  unmap_pages(block, kHugePageBytes);
  unmap_pages(middle + kHugePageBytes, kHugePageBytes);
  EXPECT_EQ(*middle, std::byte{7});
  unmap_pages(middle, kHugePageBytes);
}

TEST(Platform, PathsAndVariablesAreUtf8) {
  const std::string name = concat("oarlock-\xCE\xBB-", process_id());
  const std::string path = testing::TempDir() + name;
  const fs::path file = std::u8string(path.begin(), path.end());
  std::ofstream(file) << "text";
  EXPECT_TRUE(is_file(path));
  EXPECT_EQ(std::ranges::count(entries_of(testing::TempDir()), name), 1);
  EXPECT_TRUE(fs::remove(file));
  EXPECT_FALSE(is_file(path));
  EXPECT_FALSE(is_file(testing::TempDir()));

  set_variable("OARLOCK_TEST_TEXT", name);
  EXPECT_EQ(trusted_variable("OARLOCK_TEST_TEXT"), name);
  set_variable("OARLOCK_TEST_TEXT", "");
  EXPECT_EQ(trusted_variable("OARLOCK_TEST_TEXT"), "");
}

TEST(Platform, EachThreadHasItsOwnText) {
  text_of_this_thread() = "main";
  for (int i = 0; i < 20; ++i) {
    std::thread([] {
      EXPECT_EQ(text_of_this_thread(), "");
      text_of_this_thread().assign(1000, 'x');
    }).join();
  }
  EXPECT_EQ(text_of_this_thread(), "main");
}

TEST(Platform, AWorkerHasRoomForTwiceAKernelsStack) {
  const auto sum = std::make_shared<std::promise<int>>();
  std::future<int> result = sum->get_future();
  ASSERT_TRUE(start_worker_thread([sum] {
    std::array<volatile char, 1 << 20> room = {1};
    room.back() = 2;
    sum->set_value(room.front() + room.back());
  }));
  EXPECT_EQ(result.get(), 3);
}

// On Windows, a new thread rounds each long double to the digits of a double.
TEST(Platform, TheDefaultFloatModeKeepsEveryDigitOnANewThread) {
  std::promise<long double> gap;
  std::future<long double> result = gap.get_future();
  constexpr long double kEpsilon = std::numeric_limits<long double>::epsilon();
  ASSERT_TRUE(start_worker_thread([shared = std::make_shared<decltype(gap)>(std::move(gap))] {
    std::fesetround(FE_UPWARD);
    const DefaultFloatMode mode;
    const volatile long double one = 1;
    const volatile long double next = one + 1.25L * kEpsilon;
    shared->set_value(next - one);
  }));
  EXPECT_EQ(result.get(), kEpsilon);
}

}  // namespace
}  // namespace oar::test
