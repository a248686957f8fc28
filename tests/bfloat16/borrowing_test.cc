// How Oarlock treats the kernel that it borrows.
#include <cstdlib>

#include "base/error.h"
#include "conformance/inputs/random.h"
#include "conformance/runner/trial.h"
#include "cpus.h"
#include "platform/thread_pool.h"
#include "runtime/dispatch.h"
#include "torch_stand_in.h"

namespace oar::test {
namespace {

std::string failure_of(const Dims& logits, int64_t width) {
  const Case spec = {.shape = logits, .axis = -1, .width = width, .plain = true};
  return conformance::run_trial({builtin_registry(), "cpu", nullptr},
                                find_op("linear_cross_entropy_grad"), DType::kBF16, spec)
      .failure;
}

// The kernel is chosen once, so these need a process of their own.
void expect_no_kernel(void (*spoil)(TorchStandIn&)) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto report = [&] {
    spoil(torch_stand_in());
    try {
      std::cerr << matmul_of(cpus().front()).bfloat16_kernel();
    } catch (const Error& error) {
      std::cerr << error.what();
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(report(), testing::ExitedWithCode(0),
              "OARLOCK_CPU_MATMUL: expected a kernel that can run in this process, got \"amx\"");
}

TEST(Borrowing, AKernelThatGivesAWrongProductIsNotUsed) {
  expect_no_kernel([](TorchStandIn& torch) { torch.misreads_pairs = true; });
}

TEST(Borrowing, AKernelThatTakesNoPairsIsNotUsed) {
  expect_no_kernel([](TorchStandIn& torch) { torch.enabled = false; });
}

TEST(Borrowing, EveryThreadGivesTheTilesBack) {
  ASSERT_EQ(matmul_of(cpus().front()).bfloat16_kernel(), "amx");
  const int64_t before = torch_stand_in().products;
  set_pool_threads(3);
  EXPECT_EQ(failure_of({9, 2000}, 33), "");
  set_pool_threads(0);
  EXPECT_GT(torch_stand_in().products, before);
  EXPECT_EQ(torch_stand_in().threads_in_use, 0);
  EXPECT_EQ(torch_stand_in().refusals, 0);
}

// PyTorch never frees a kernel, and the count of kept tokens changes with every batch.
TEST(Borrowing, NewSizesNeedNoNewKernels) {
  EXPECT_EQ(failure_of({33, 321}, 33), "");
  const int64_t before = torch_stand_in().kernels;
  for (int64_t size = 34; size < 64; size += 13)
    EXPECT_EQ(failure_of({size, 288 + size}, size), "");
  EXPECT_EQ(torch_stand_in().kernels, before);
}

TEST(Borrowing, OneTokenReadsTheWeightInPlaceAndGetsTheSameBits) {
  constexpr int64_t kClasses = 128;
  constexpr int64_t kWidth = 416;
  conformance::Random random(1);
  Buffer weight(DType::kBF16, {kClasses, kWidth});
  for (int64_t i = 0; i < weight.size(); ++i) weight.set(i, random.uniform(-1, 1));
  const auto last_block_was_in_place = [&] {
    const auto offset = reinterpret_cast<uintptr_t>(torch_stand_in().last_left.load()) -
                        reinterpret_cast<uintptr_t>(weight.tensor().data);
    return offset < kClasses * kWidth * sizeof(uint16_t);
  };
  const auto first_tokens_logits = [&](int64_t tokens) {
    Buffer hidden(DType::kBF16, {kWidth, tokens});
    Buffer logits(DType::kF32, {kClasses, tokens});
    const std::vector<double> values = weight.values();
    for (int64_t i = 0; i < hidden.size(); ++i) hidden.set(i, values[i / tokens]);
    const Matmul& matmul = matmul_of(cpus().front());
    std::vector<std::byte> workspace(
        matmul.workspace_bytes(weight.tensor(), hidden.tensor(), logits.tensor()) +
        kWorkspaceAlignment);
    matmul.multiply(pool_executor(), weight.tensor(), hidden.tensor(), logits.tensor(),
                    Store::kOverwrite, aligned_for_kernels(workspace.data()));
    const std::vector<double> all = logits.values();
    std::vector<double> first(kClasses);
    for (int64_t j = 0; j < kClasses; ++j) first[j] = all[j * tokens];
    return first;
  };
  const std::vector<double> alone = first_tokens_logits(1);
  EXPECT_TRUE(last_block_was_in_place());
  EXPECT_EQ(first_tokens_logits(70), alone);
  EXPECT_FALSE(last_block_was_in_place());
  EXPECT_EQ(torch_stand_in().refusals, 0);
}

TEST(Borrowing, TheUserMaySwitchOneDnnOffAtAnyTime) {
  ASSERT_EQ(matmul_of(cpus().front()).bfloat16_kernel(), "amx");
  const int64_t before = torch_stand_in().products;
  torch_stand_in().enabled = false;
  EXPECT_EQ(failure_of({35, 301}, 35), "");
  torch_stand_in().enabled = true;
  EXPECT_EQ(torch_stand_in().products, before);
  EXPECT_EQ(torch_stand_in().refusals, 0);
}

}  // namespace
}  // namespace oar::test
