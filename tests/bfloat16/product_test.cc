// Products of small integers, which are exact in any order, so that each misplaced element shows.
#include "conformance/inputs/random.h"
#include "cpus.h"
#include "platform/thread_pool.h"
#include "runtime/dispatch.h"

namespace oar::test {
namespace {

class Product : public testing::TestWithParam<Device> {
 protected:
  // Factors of a wider type get a small error, which rounding to bfloat16 must take off again.
  void check(const Dims& sizes, DType dtype, Layout left_layout, Layout right_layout, Store store) {
    const int64_t m = sizes[0], k = sizes[1], n = sizes[2];
    Buffer a(dtype, {m, k}, left_layout);
    Buffer b(dtype, {k, n}, right_layout);
    Buffer y(DType::kF32, {m, n}, Layout::kSliced);
    const std::vector<double> left = fill(a);
    const std::vector<double> right = fill(b);
    const double before = store == Store::kAdd ? 3 : 0;
    if (store == Store::kAdd) y.assign(std::vector<double>(m * n, before));

    const Matmul& matmul = matmul_of(GetParam()).allowing_bfloat16();
    const size_t bytes = matmul.workspace_bytes(a.tensor(), b.tensor(), y.tensor());
    std::vector<std::byte> nans(bytes + kWorkspaceAlignment, std::byte{0xFF});
    matmul.multiply(pool_executor(), a.tensor(), b.tensor(), y.tensor(), store,
                    aligned_for_kernels(nans.data()));

    std::vector<double> expected(m * n, before);
    for (int64_t i = 0; i < m * n; ++i) {
      for (int64_t d = 0; d < k; ++d) expected[i] += left[i / n * k + d] * right[d * n + i % n];
    }
    EXPECT_TRUE(y.values() == expected && y.surroundings_intact())
        << m << " x " << k << " x " << n << ' ' << name_of(dtype) << ' ' << name_of(left_layout)
        << ' ' << name_of(right_layout);
  }

 private:
  std::vector<double> fill(Buffer& buffer) {
    std::vector<double> integers(buffer.size());
    for (int64_t i = 0; i < buffer.size(); ++i) {
      integers[i] = static_cast<double>(random_.below(31) - 15);
      buffer.set(i, integers[i] * (1 + random_.sign() * 0x1p-10));
    }
    return integers;
  }

  conformance::Random random_{1};
};

INSTANTIATE_TEST_SUITE_P(On, Product, testing::ValuesIn(cpus()), testing::PrintToStringParamName());

TEST_P(Product, OfEveryTypeAndLayout) {
  const std::array layouts = {Layout::kSliced, Layout::kTransposed, Layout::kReversed};
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : layouts) {
      check({35, 67, 37}, dtype, layout, layout, Store::kOverwrite);
    }
  }
}

TEST_P(Product, AcrossEveryEdge) {
  const std::vector<Dims> sizes = {{1, 1, 1},    {3, 0, 5},    {2, 31, 3},   {2, 32, 16},
                                   {200, 66, 3}, {3, 545, 2},  {2, 1061, 3}, {2, 5, 530},
                                   {3, 201, 70}, {97, 131, 2}, {131, 416, 2}};
  for (const Dims& size : sizes) {
    for (const DType dtype : {DType::kBF16, DType::kF32}) {
      check(size, dtype, Layout::kDense, Layout::kTransposed, Store::kAdd);
      check(size, dtype, Layout::kTransposed, Layout::kDense, Store::kOverwrite);
    }
  }
}

}  // namespace
}  // namespace oar::test
