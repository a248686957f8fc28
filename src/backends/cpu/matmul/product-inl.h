// The matrix product. The right factor comes packed in strips. A task widens a block of the left
// factor on its stack, and runs it past each strip, one tile of registers at a time.
//
// Every element is summed in the same order, which the depth alone decides.
#if defined(OAR_CPU_MATMUL_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_PRODUCT_INL_H_
#undef OAR_CPU_MATMUL_PRODUCT_INL_H_
#else
#define OAR_CPU_MATMUL_PRODUCT_INL_H_
#endif

#include "backends/cpu/head/engine.h"
#include "backends/cpu/matmul/copy-inl.h"
#include "backends/cpu/matmul/prefetcher.h"
#include "backends/cpu/tasks.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// A tile's sums take 12 of 16 registers, or 24 of 32. That leaves room for one row of the strip and
// one element of the left factor.
inline constexpr int kTileRows = HWY_TARGET == HWY_AVX3 ? 12 : 6;
inline constexpr int kTileVectors = HWY_ARCH_ARM_A64 ? 4 : 2;

template <class T>
inline constexpr int kStrip = kTileVectors* Vec<T>::kLanes;

template <class T>
class Product {
 public:
  static void multiply(const oar_executor& executor, const MatrixView& a, const MatrixView& b,
                       const MatrixView& c, head::Store store) {
    if (c.rows == 0 || c.columns == 0) return;
    const Product product(a, b, c, store);
    constexpr int64_t kTermsPerCost = 24;
    const int64_t terms = std::min<int64_t>(kBlockRows, c.rows) * product.group_columns_;
    const Work work = {product.row_blocks_ * ceil_div(c.columns, product.group_columns_),
                       terms * (1 + a.columns / kTermsPerCost), Subnormals::kMayFlush};
    sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t unit = begin; unit < end; ++unit) product.run(unit);
      return 0.0;
    });
  }

 private:
  using V = Vec<T>;
  static constexpr int kWidth = kStrip<T>;
  static constexpr int kBlockRows = 48;
  // So much of a strip stays in the first-level cache while a block passes.
  static constexpr int kDepth = (24 << 10) / sizeof(T) / std::max(kWidth, 16);
  // The extra cache line keeps a tile's rows in different cache sets.
  static constexpr int kBlockStride = kDepth + kCacheLine / sizeof(T);
  // The depth that a tile covers between two steps of the prefetchers.
  static constexpr int kDepthPerStep = 4;
  static constexpr int kStripBytesPerStep =
      kDepthPerStep * kWidth * sizeof(T) * kTileRows / kBlockRows;

  Product(const MatrixView& a, const MatrixView& b, const MatrixView& c, head::Store store)
      : a_(a), b_(b), c_(c), store_(store), row_blocks_(ceil_div(c.rows, kBlockRows)) {
    // Each group of columns widens the left factor again, so only a few rows call for several.
    constexpr int64_t kFewestUnits = 16;
    group_columns_ = round_up(ceil_div(c.columns, ceil_div(kFewestUnits, row_blocks_)), kWidth);
    const int64_t depth = std::max<int64_t>(a.columns, 1);
    depth_step_ = round_up(ceil_div(depth, ceil_div(depth, kDepth)), kWidth);
  }

  MatrixView block_at(int64_t row, int64_t k) const {
    return a_.row_range(row, std::clamp<int64_t>(a_.rows - row, 0, kBlockRows))
        .column_range(k, std::min(depth_step_, a_.columns - k));
  }

  // A call of the innermost loop.
  struct Tile {
    const T* left;
    const T* right;
    int64_t depth;
    T* out;
    int64_t out_stride;
    bool add;
  };

  // What is needed next. The weight is far larger than any cache, and so are a chunk's logits.
  struct Upcoming {
    head::RowsPrefetcher block;
    head::RunPrefetcher strip;
  };

  // One block of rows by one group of columns.
  void run(int64_t unit) const {
    const int64_t row = unit % row_blocks_ * kBlockRows;
    const int64_t first = unit / row_blocks_ * group_columns_;
    const int64_t end = std::min(first + group_columns_, c_.columns);
    Buffer<T, kBlockRows * kBlockStride> widened;
    // Once even without depth, to store the zeros.
    for (int64_t k = 0; k == 0 || k < a_.columns; k += depth_step_) {
      const MatrixView block = block_at(row, k);
      read_matrix(block, widened.data(), kBlockStride);
      for (int64_t spare = block.rows; spare % kTileRows != 0; ++spare) {
        std::fill_n(widened.data() + spare * kBlockStride, block.columns, T{0});
      }
      const int64_t next_k = k + depth_step_ < a_.columns ? k + depth_step_ : 0;
      const int64_t steps = ceil_div(block.rows, kTileRows) * (block.columns / kDepthPerStep);
      Upcoming upcoming;
      upcoming.block = {block_at(next_k == 0 ? row + kBlockRows : row, next_k),
                        steps * ceil_div(end - first, kWidth)};
      for (int64_t column = first; column < end; column += kWidth) {
        upcoming.strip = {column + kWidth < end ? b_.at(k, column + kWidth) : b_.at(next_k, first),
                          kStripBytesPerStep};
        const auto* const right = reinterpret_cast<const T*>(b_.at(k, column));
        auto* const out = reinterpret_cast<T*>(c_.at(row, column));
        for (int64_t i = 0; i < block.rows; i += kTileRows) {
          const Tile tile = {.left = widened.data() + i * kBlockStride,
                             .right = right,
                             .depth = block.columns,
                             .out = out + i * c_.row_stride,
                             .out_stride = c_.row_stride,
                             .add = k > 0 || store_ == head::Store::kAdd};
          multiply_part<kTileVectors>(tile, std::min<int64_t>(kTileRows, block.rows - i),
                                      std::min<int64_t>(kWidth, end - column), upcoming);
        }
      }
    }
  }

  // Uses as few vectors as hold the columns, and writes nothing past the matrix's edges.
  template <int kVectors>
  static HWY_INLINE void multiply_part(const Tile& tile, int64_t rows, int64_t columns,
                                       Upcoming& upcoming) {
    if constexpr (kVectors > 1) {
      if (columns <= (kVectors - 1) * V::kLanes) {
        return multiply_part<kVectors - 1>(tile, rows, columns, upcoming);
      }
    }
    if (rows == kTileRows && columns == kVectors * V::kLanes) {
      return multiply_tile<kVectors>(tile, upcoming);
    }
    Buffer<T, kTileRows * kWidth> whole;
    multiply_tile<kVectors>({tile.left, tile.right, tile.depth, whole.data(), kWidth, false},
                            upcoming);
    for (int64_t i = 0; i < rows; ++i) {
      T* out = tile.out + i * tile.out_stride;
      for (int64_t j = 0; j < columns; ++j) {
        out[j] = tile.add ? out[j] + whole[i * kWidth + j] : whole[i * kWidth + j];
      }
    }
  }

  // The sums start from 0 and join the output last, so rounding errors grow in two short chains.
  template <int kVectors>
  static HWY_NOINLINE void multiply_tile(const Tile& tile, Upcoming& upcoming) {
    std::array<std::array<V, kVectors>, kTileRows> sums;
#pragma GCC unroll 12
    for (int i = 0; i < kTileRows; ++i) {
      __builtin_prefetch(tile.out + i * tile.out_stride, 1);
      for (int j = 0; j < kVectors; ++j) sums[i][j] = 0;
    }
    const T* left = tile.left;
    const T* right = tile.right;
    Upcoming ahead = upcoming;  // in registers
    for (const T* const end = left + tile.depth; left < end;) {
      ahead.block.step();
      ahead.strip.step();
      // Unrolled, this makes GCC spill sums.
#pragma GCC unroll 1
      for (const T* const stop = left + std::min<int64_t>(kDepthPerStep, end - left); left < stop;
           ++left, right += kWidth) {
        std::array<V, kVectors> strip_row;
        for (int j = 0; j < kVectors; ++j) strip_row[j] = V::load(right + j * V::kLanes);
#pragma GCC unroll 12
        for (int i = 0; i < kTileRows; ++i) {
          const V element = left[i * kBlockStride];
          for (int j = 0; j < kVectors; ++j)
            sums[i][j] = mul_add(element, strip_row[j], sums[i][j]);
        }
      }
    }
    upcoming = ahead;
    T* const out = tile.out;
    const int64_t stride = tile.out_stride;
    const bool add = tile.add;
#pragma GCC unroll 12
    for (int i = 0; i < kTileRows; ++i) {
      for (int j = 0; j < kVectors; ++j) {
        T* const to = out + i * stride + j * V::kLanes;
        (add ? V::load(to) + sums[i][j] : sums[i][j]).store(to);
      }
    }
  }

  const MatrixView& a_;
  const MatrixView& b_;
  const MatrixView& c_;
  head::Store store_;
  int64_t row_blocks_;
  int64_t group_columns_ = 0;
  int64_t depth_step_ = 0;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
