// The fuzzer's calls on seeded bytes: the same at every run, and with any compiler.
#include <gtest/gtest.h>

#include <map>

#include "conformance/inputs/random.h"
#include "fuzz.h"

namespace oar::fuzz {
namespace {

// Returns how often each status came.
std::map<oar_status, int> tally(oar_status (*call)(Choices&), int count) {
  std::map<oar_status, int> statuses;
  for (int seed = 0; seed < count; ++seed) {
    conformance::Random random(seed);
    std::vector<uint8_t> bytes(600);
    for (uint8_t& byte : bytes) byte = random.below(256);
    Choices choices(bytes);
    EXPECT_NO_THROW(++statuses[call(choices)]) << "seed " << seed;
  }
  return statuses;
}

// The counts show that the calls get past the first checks, and reach the last ones.
TEST(RandomCalls, OfOps) {
  std::map<oar_status, int> statuses = tally(call_an_op, 10000);
  EXPECT_GT(statuses[OAR_OK], 2000);
  for (const oar_status status :
       {OAR_INVALID_ARGUMENT, OAR_INVALID_DTYPE, OAR_OUT_OF_RANGE, OAR_WORKSPACE_TOO_SMALL}) {
    EXPECT_GT(statuses[status], 0) << status;
  }
}

TEST(RandomCalls, OfGraphs) {
  std::map<oar_status, int> statuses = tally(build_and_run_a_graph, 1000);
  EXPECT_GT(statuses[OAR_OK], 200);
  EXPECT_GT(statuses[OAR_INVALID_ARGUMENT], 0);
}

}  // namespace
}  // namespace oar::fuzz
