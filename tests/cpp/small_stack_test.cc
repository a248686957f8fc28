// macOS gives every thread but the main one 512 KiB of stack, and a host's threads run our tasks.
#include <pthread.h>

#include "platform/thread_pool.h"
#include "support.h"

namespace oar::test {
namespace {

// This test's own frames take some of it, as a host's would.
constexpr size_t kStackBytes = 512 << 10;

// An overflow ends the program.
void* run_every_op(void* /*unused*/) {
  // Short rows, columns, and rows that are split into parts.
  const std::vector<Case> cases = {{.shape = {70, 5}, .axis = 1},
                                   {.shape = {70, 41}, .axis = 0},
                                   {.shape = {2, 4200}, .axis = 1},
                                   {.shape = {2100, 16}, .axis = 0},
                                   {.shape = {1, 300000}, .axis = 1}};
  const Device cpu = {
      "cpu", builtin_registry().select("cpu", nullptr, {OAR_DEVICE_CPU, 0}).provider().name};
  uint64_t seed = 0;
  for (const OpDecl& op : all_ops()) {
    for (Case spec : cases) {
      if (spec.shape.product() > 100000 && (!op.has_axis() || op.projection >= 0)) continue;
      for (const DType dtype : {DType::kF64, DType::kBF16}) {
        spec.seed = seed++;
        EXPECT_NO_THROW(run(cpu, draw(op, dtype, spec))) << op.name;
      }
    }
  }
  return nullptr;
}

TEST(SmallStack, HoldsEveryOp) {
  set_pool_threads(1);
  pthread_attr_t attributes;
  ASSERT_EQ(pthread_attr_init(&attributes), 0);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, kStackBytes), 0);
  // A large frame would step over the usual guard of one page.
  ASSERT_EQ(pthread_attr_setguardsize(&attributes, 1 << 20), 0);
  pthread_t thread = {};
  ASSERT_EQ(pthread_create(&thread, &attributes, run_every_op, nullptr), 0);
  ASSERT_EQ(pthread_join(thread, nullptr), 0);
  pthread_attr_destroy(&attributes);
}

}  // namespace
}  // namespace oar::test
