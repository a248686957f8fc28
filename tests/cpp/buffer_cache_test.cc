#include "platform/buffer_cache.h"

#include <gtest/gtest.h>

#include <array>
#include <thread>
#include <vector>

#include "platform/pages.h"

namespace oar {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

class Buffers : public testing::Test {
 protected:
  ~Buffers() override {
    cache.set_limit(limit_);
    cache.clear();
  }

  std::byte* used_once(size_t bytes) {
    std::byte* buffer = cache.take(bytes);
    EXPECT_TRUE(cache.give_back(buffer));
    return buffer;
  }

  BufferCache& cache = BufferCache::instance();

 private:
  size_t limit_ = cache.limit();
};

TEST_F(Buffers, NoMoreThanTheLimitIsKept) {
  cache.set_limit(10 * kMiB);
  const std::array taken = {cache.take(4 * kMiB), cache.take(4 * kMiB), cache.take(4 * kMiB)};
  for (std::byte* buffer : taken) cache.give_back(buffer);
  EXPECT_EQ(cache.idle_bytes(), 10 * kMiB);
  cache.set_limit(5 * kMiB);
  EXPECT_EQ(cache.idle_bytes(), 4 * kMiB);
  cache.set_limit(0);
  EXPECT_EQ(cache.idle_bytes(), 0);
  EXPECT_EQ(cache.take(4 * kMiB), nullptr);
}

TEST_F(Buffers, RoundingCountsAgainstTheLimit) {
  cache.set_limit(6 * kMiB);
  std::array<std::byte*, 6> taken = {};
  for (std::byte*& buffer : taken) buffer = cache.take(5 * kMiB);  // and maps 6
  EXPECT_EQ(cache.take(5 * kMiB), nullptr);
  used_once(4 * kMiB);
  EXPECT_EQ(cache.idle_bytes(), 0);
  for (std::byte* buffer : taken) EXPECT_TRUE(cache.give_back(buffer));
  EXPECT_EQ(cache.idle_bytes(), 6 * kMiB);
}

TEST_F(Buffers, ThoseThatDoNotFitMakeRoom) {
  used_once(6 * kMiB);
  std::byte* larger = cache.take(10 * kMiB);
  EXPECT_EQ(cache.idle_bytes(), 0);
  cache.give_back(larger);

  cache.set_limit(10 * kMiB);
  std::byte* too_large = map_pages(12 * kMiB);
  EXPECT_FALSE(cache.is_better_than(too_large, 12 * kMiB));
  EXPECT_EQ(cache.idle_bytes(), is_fresh(too_large, 12 * kMiB) ? 0 : 10 * kMiB);
  unmap_pages(too_large, 12 * kMiB);
}

TEST_F(Buffers, OneIsSplitAndJoined) {
  std::byte* whole = used_once(14 * kMiB);
  const std::array parts = {cache.take(4 * kMiB), cache.take(6 * kMiB), cache.take(4 * kMiB)};
  EXPECT_EQ(parts, (std::array{whole, whole + 4 * kMiB, whole + 10 * kMiB}));
  EXPECT_EQ(cache.size_of(parts[1]), 6 * kMiB);
  for (const int i : {2, 0, 1}) cache.give_back(parts[i]);
  EXPECT_EQ(used_once(14 * kMiB), whole);
  EXPECT_FALSE(cache.give_back(whole));
}

TEST_F(Buffers, ThreadsNeverShareOne) {
  cache.set_limit(16 * kMiB);
  const auto work = [&](std::byte own) {
    for (size_t i = 0; i < 50; ++i) {
      const size_t bytes = (4 + i % 3) * kMiB;
      std::byte* buffer = cache.take(bytes);
      buffer[0] = buffer[bytes - 1] = own;
      std::this_thread::yield();
      EXPECT_TRUE(buffer[0] == own && buffer[bytes - 1] == own);
      cache.give_back(buffer);
    }
  };
  std::vector<std::thread> threads;
  for (const int i : {1, 2, 3}) threads.emplace_back(work, static_cast<std::byte>(i));
  for (std::thread& thread : threads) thread.join();
  EXPECT_LE(cache.idle_bytes(), 16 * kMiB);
}

}  // namespace
}  // namespace oar
