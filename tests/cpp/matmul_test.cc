// Every format of the matrix product that this processor can run, whether or not it is the one that
// would be chosen.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "backends/cpu/backend.h"
#include "backends/cpu/matmul/kernels.h"
#include "conformance/inputs/random.h"
#include "platform/thread_pool.h"

namespace oar::test {
namespace {

using cpu::MatrixView;
using cpu::matmul::Format;

struct Subject {
  std::string name;
  const Format* format;
};

std::ostream& operator<<(std::ostream& out, const Subject& subject) { return out << subject.name; }

std::vector<Subject> runnable_formats() {
  std::vector<Subject> found;
  for (const Provider& provider : cpu::backend().providers) {
    size_t target = 0;
    while (cpu::kTargets.at(target).name != provider.name) ++target;
    for (const Format& format : cpu::matmul::kKernels.at(target)().formats) {
      if (format.is_bfloat16() && format.support() == cpu::matmul::Support::kAbsent) continue;
      const std::string input(name_of(format.input));
      found.push_back({provider.name + "_" + format.name + "_" + input, &format});
    }
  }
  return found;
}

enum class Order : uint8_t { kRows, kColumns, kStrips, kSpaced, kUnaligned };

// Everything around the elements, and the elements themselves at first, is NaN in any dtype.
class Matrix {
 public:
  Matrix(DType dtype, int64_t rows, int64_t columns, Order order, int64_t strip = 0) {
    view_ = {nullptr, dtype, rows, columns, columns + 1, 1};
    if (order == Order::kColumns) view_ = {nullptr, dtype, rows, columns, 1, rows + 1};
    if (order == Order::kSpaced) view_ = {nullptr, dtype, rows, columns, 2 * columns, 2};
    if (order == Order::kStrips)
      view_ = MatrixView::in_strips(nullptr, dtype, rows, columns, strip);
    const int64_t elements = (rows + 1) * (columns + 1 + strip) * (order == Order::kSpaced ? 2 : 1);
    bytes_.assign(elements * size_of(dtype) + 1, std::byte{0xFF});
    view_.data = bytes_.data() + (order == Order::kUnaligned ? 1 : 0);
  }

  const MatrixView& view() const { return view_; }
  const std::vector<std::byte>& bytes() const { return bytes_; }
  double get(int64_t i, int64_t j) const { return load_element(view_.at(i, j), view_.dtype); }
  void set(int64_t i, int64_t j, double x) { store_element(view_.at(i, j), view_.dtype, x); }

  void fill(double value) {
    for_each([&](int64_t i, int64_t j) { set(i, j, value); });
  }
  void draw(conformance::Random& random) {
    for_each([&](int64_t i, int64_t j) { set(i, j, random.uniform(-1, 1)); });
  }

  // Row by row, as a product with this input type sees them.
  std::vector<double> rounded(DType dtype) const {
    std::vector<double> values;
    for_each([&](int64_t i, int64_t j) { values.push_back(rounded_to(dtype, get(i, j))); });
    return values;
  }

  bool surroundings_are_untouched() const {
    std::vector<std::byte> rest = bytes_;
    for_each([&](int64_t i, int64_t j) {
      std::memset(&rest[view_.at(i, j) - bytes_.data()], 0xFF, size_of(view_.dtype));
    });
    return rest == std::vector(rest.size(), std::byte{0xFF});
  }

 private:
  void for_each(const auto& visit) const {
    for (int64_t i = 0; i < view_.rows; ++i) {
      for (int64_t j = 0; j < view_.columns; ++j) visit(i, j);
    }
  }

  std::vector<std::byte> bytes_;
  MatrixView view_;
};

bool same_bits(double a, double b) {
  return std::bit_cast<int64_t>(a) == std::bit_cast<int64_t>(b);
}

class Product : public testing::TestWithParam<Subject> {
 protected:
  // The unused columns of the packed factor are NaN.
  void multiply(const MatrixView& a, const MatrixView& b, const MatrixView& c,
                Store store = Store::kOverwrite) const {
    std::vector<std::byte> memory(format.packed_bytes(b.rows, b.columns), std::byte{0xFF});
    const MatrixView packed = format.packed_view(memory.data(), b.rows, b.columns);
    format.pack(b, packed);
    format.multiply(pool_executor(), a, packed, c, store);
  }

  Matrix drawn(DType dtype, int64_t rows, int64_t columns, Order order = Order::kRows) {
    Matrix matrix(dtype, rows, columns, order, format.strip);
    matrix.draw(random);
    return matrix;
  }

  // The matrix's own columns, in batches of each size that has a kernel, and a few more.
  void expect_same_bits_in_any_batch(const Matrix& a, const Matrix& b, const Matrix& before,
                                     const Matrix& whole, Store store) const {
    const int64_t rows = a.view().rows;
    int64_t first = 0;
    for (const int64_t count : {1, 2, 3, 8, 9}) {
      if (first + count > b.view().columns) break;
      Matrix part(format.sum, rows, count, Order::kRows);
      for (int64_t i = 0; i < rows * count; ++i) {
        part.set(i / count, i % count, before.get(i / count, first + i % count));
      }
      multiply(a.view(), b.view().column_range(first, count), part.view(), store);
      ASSERT_TRUE(part.surroundings_are_untouched());
      for (int64_t i = 0; i < rows * count; ++i) {
        ASSERT_PRED2(same_bits, part.get(i / count, i % count),
                     whole.get(i / count, first + i % count))
            << "row " << i / count << " in a batch of " << count;
      }
      first += count;
    }
  }

  void check(DType dtype, Order order, int64_t rows, int64_t depth, int64_t columns) {
    SCOPED_TRACE(testing::Message() << name_of(dtype) << " in order " << static_cast<int>(order)
                                    << ", " << rows << " x " << depth << " x " << columns);
    const Matrix a = drawn(dtype, rows, depth, order);
    const Matrix b = drawn(dtype, depth, columns, random.pick({Order::kRows, Order::kColumns}));
    const Store store = random.pick({Store::kOverwrite, Store::kAdd});
    const Matrix before = drawn(format.sum, rows, columns);
    Matrix c(format.sum, rows, columns, random.pick({Order::kRows, Order::kStrips}), format.strip);
    for (int64_t i = 0; store == Store::kAdd && i < rows * columns; ++i) {
      c.set(i / columns, i % columns, before.get(i / columns, i % columns));
    }
    multiply(a.view(), b.view(), c.view(), store);
    ASSERT_TRUE(c.surroundings_are_untouched());

    const std::vector<double> left = a.rounded(format.input);
    const std::vector<double> right = b.rounded(format.input);
    const double epsilon = format.sum == DType::kF64 ? 0x1p-52 : 0x1p-23;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        double sum = store == Store::kAdd ? before.get(i, j) : 0;
        double size = std::abs(sum);
        for (int64_t k = 0; k < depth; ++k) {
          const double term = left[i * depth + k] * right[k * columns + j];
          sum += term;
          size += term < 0 ? -term : term;
        }
        // The terms have random signs, so the partial sums are far smaller than `size`.
        ASSERT_NEAR(c.get(i, j), sum, 4 * epsilon * size) << "at " << i << ", " << j;
      }
    }
    expect_same_bits_in_any_batch(a, b, before, c, store);
  }

  const Format& format = *GetParam().format;
  conformance::Random random{1};
};

INSTANTIATE_TEST_SUITE_P(On, Product, testing::ValuesIn(runnable_formats()),
                         testing::PrintToStringParamName());

// On an emulated processor, this shows that the tests below have not left the format out.
TEST(Formats, TheExpectedOneIsChosenForBfloat16) {
  const char* expected = std::getenv("EXPECTED_BFLOAT16_KERNEL");
  if (expected == nullptr) GTEST_SKIP() << "it depends on the processor";
  EXPECT_EQ(cpu::backend().providers.front().matmul->bfloat16_kernel(), expected);
}

TEST_P(Product, AnyDtypeAndLayout) {
  for (const DType dtype : kFloatTypes) {
    for (const Order order :
         {Order::kRows, Order::kColumns, Order::kStrips, Order::kSpaced, Order::kUnaligned}) {
      check(dtype, order, 35, random.pick({64, 67}), 14);
    }
  }
}

TEST_P(Product, AnyShape) {
  for (const DType dtype : {DType::kBF16, format.sum}) {
    for (const Order order : {Order::kRows, Order::kColumns}) {
      for (const int64_t depth : {0, 1, 2, 31}) check(dtype, order, 1 + 16 * depth % 67, depth, 35);
      check(dtype, order, 33, 801, 23);  // several blocks of depth
      check(dtype, order, 530, 5, 6);    // several units of rows
    }
  }
  check(format.input, Order::kRows, 2, 4200, 14);  // more than the narrow schedule takes at once
}

TEST_P(Product, TheFactorsCanSwapRoles) {
  const Matrix a = drawn(DType::kF32, 33, 449);
  const Matrix b = drawn(format.input, 449, 3);
  const Matrix c(format.sum, 33, 3, Order::kRows);
  const Matrix transposed(format.sum, 3, 33, Order::kRows);
  multiply(a.view(), b.view(), c.view());
  multiply(b.view().transposed(), a.view().transposed(), transposed.view());
  for (int64_t i = 0; i < 99; ++i) {
    ASSERT_PRED2(same_bits, c.get(i / 3, i % 3), transposed.get(i % 3, i / 3));
  }
}

// Padding is multiplied too, and 0 times infinity is NaN.
TEST_P(Product, InfinityAndNanStayInTheirRowAndColumn) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const Order order : {Order::kRows, Order::kColumns}) {
    for (const int64_t depth : {1, 33, 64}) {
      for (const int64_t columns : {3, 19}) {
        Matrix a(format.input, 33, depth, order);
        Matrix b(format.input, depth, columns, Order::kRows);
        const Matrix c(format.sum, 33, columns, Order::kRows);
        a.fill(1);
        b.fill(1);
        a.set(1, depth - 1, kInfinity);
        a.set(31, 0, std::nan(""));
        b.set(depth - 1, 2, kInfinity);
        multiply(a.view(), b.view(), c.view());
        for (int64_t at = 0; at < 33 * columns; ++at) {
          const int64_t i = at / columns;
          const int64_t j = at % columns;
          ASSERT_EQ(std::isnan(c.get(i, j)), i == 31) << i << ", " << j << ", depth " << depth;
          if (i == 31) continue;
          ASSERT_EQ(c.get(i, j), i == 1 || j == 2 ? kInfinity : static_cast<double>(depth));
        }
      }
    }
  }
}

TEST_P(Product, ASumThatUnderflowsHasOneSignInAnyBatch) {
  const double tiny = format.sum == DType::kF64 ? 1e-200 : 1e-30;
  for (const int64_t depth : {3, 4}) {
    Matrix a(format.input, 2, depth, Order::kRows);
    Matrix b(format.input, depth, 19, Order::kRows);
    const Matrix c(format.sum, 2, 19, Order::kRows);
    a.fill(-tiny);
    b.fill(tiny);
    multiply(a.view(), b.view(), c.view());
    EXPECT_EQ(c.get(1, 18), 0);
    expect_same_bits_in_any_batch(a, b, c, c, Store::kOverwrite);
  }
}

}  // namespace
}  // namespace oar::test
