#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <oarlock/oarlock.hpp>
#include <thread>

#include "process.h"

namespace oar::test {
namespace {

// The head uses the pool several times in one call, and the bad label takes the path of errors.
void compute() {
  constexpr int64_t kTokens = 32;
  constexpr int64_t kClasses = 4096;
  const std::vector<float> hidden(kTokens, 1);
  const std::vector<float> matrix(kClasses, 2);
  std::vector<int64_t> labels(kTokens);
  float loss = 0;
  oarlock::Context context;
  const auto call = [&] {
    oarlock::linear_cross_entropy(context, {hidden, {kTokens, 1}}, {matrix, {kClasses, 1}}, labels,
                                  {&loss, {}});
  };
  call();
  EXPECT_FLOAT_EQ(loss, std::log(float{kClasses}));
  labels[3] = kClasses;
  EXPECT_THROW(call(), oarlock::Error);
}

TEST(Fork, WhileOtherThreadsAreInCalls) {
  in_child([] {
    ASSERT_EQ(oar_set_num_threads(3), OAR_OK);
    compute();
    std::atomic<bool> done = false;
    std::atomic<int> calls = 0;
    std::array<std::thread, 2> callers;
    for (std::thread& caller : callers) {
      caller = std::thread([&] {
        for (; !done; ++calls) compute();
      });
    }
    for (int round = 0; round < 20; ++round) {
      for (const int seen = calls; calls == seen;) std::this_thread::yield();
      in_child([] {
        const long threads = process_status("Threads:");
        compute();
        EXPECT_GT(process_status("Threads:"), threads) << "a pool of the child's own";
        in_child(compute);
      });
    }
    done = true;
    for (std::thread& caller : callers) caller.join();
  });
}

}  // namespace
}  // namespace oar::test
