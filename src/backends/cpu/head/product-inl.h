// The matrix product. The right factor comes packed in strips. A task widens a block of the left
// factor on its stack, and runs it past each strip, one tile of registers at a time.
//
// Every element is summed in the same order, which the depth alone decides.
#if defined(OAR_CPU_HEAD_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_PRODUCT_INL_H_
#undef OAR_CPU_HEAD_PRODUCT_INL_H_
#else
#define OAR_CPU_HEAD_PRODUCT_INL_H_
#endif

#include "backends/cpu/head/copy-inl.h"
#include "backends/cpu/head/engine.h"
#include "backends/cpu/tasks.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// A tile's sums take 12 of 16 registers, or 24 of 32. That leaves room for one row of the strip and
// one element of the left factor.
inline constexpr int kTileRows = HWY_TARGET == HWY_AVX3 ? 12 : 6;
inline constexpr int kTileVectors = HWY_ARCH_ARM_A64 ? 4 : 2;

template <class T>
inline constexpr int kStrip = kTileVectors* Vec<T>::kLanes;

inline constexpr int kCacheLine = 64;

// Asks for a block of the left factor a few cache lines at a time, while the one before it is in
// use. A head's weight is far larger than any cache.
class BlockPrefetcher {
 public:
  BlockPrefetcher(MatrixView block, int64_t steps) {
    if (block.strip != 0 || block.rows == 0 || block.columns == 0) return;
    if (block.column_stride != 1) block = block.transposed();
    if (block.column_stride != 1) return;
    row_ = block.data;
    rows_left_ = block.rows;
    row_bytes_ = block.columns * size_of(block.dtype);
    row_stride_ = block.row_stride * size_of(block.dtype);
    lines_per_step_ = ceil_div(block.rows * ceil_div(row_bytes_, kCacheLine), steps);
  }

  HWY_INLINE void step() {
    for (int64_t line = 0; line < lines_per_step_ && rows_left_ > 0; ++line) {
      __builtin_prefetch(row_ + offset_, 0, 2);
      offset_ += kCacheLine;
      if (offset_ < row_bytes_) continue;
      offset_ = 0;
      if (--rows_left_ > 0) row_ += row_stride_;
    }
  }

 private:
  const std::byte* row_ = nullptr;
  int64_t offset_ = 0;
  int64_t rows_left_ = 0;
  int64_t row_bytes_ = 0;
  int64_t row_stride_ = 0;
  int64_t lines_per_step_ = 0;
};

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

  // One block of rows by one group of columns.
  void run(int64_t unit) const {
    const int64_t row = unit % row_blocks_ * kBlockRows;
    const int64_t first_column = unit / row_blocks_ * group_columns_;
    const int64_t end_column = std::min(first_column + group_columns_, c_.columns);
    Buffer<T, kBlockRows * kBlockStride> widened;
    // Once even without depth, to store the zeros.
    for (int64_t k = 0; k == 0 || k < a_.columns; k += depth_step_) {
      const MatrixView block = block_at(row, k);
      read_matrix(block, widened.data(), kBlockStride);
      for (int64_t spare = block.rows; spare % kTileRows != 0; ++spare) {
        std::fill_n(widened.data() + spare * kBlockStride, block.columns, T{0});
      }
      const bool last = k + depth_step_ >= a_.columns;
      BlockPrefetcher next(
          last ? block_at(row + kBlockRows, 0) : block_at(row, k + depth_step_),
          ceil_div(block.rows, kTileRows) * ceil_div(end_column - first_column, kWidth));
      for (int64_t column = first_column; column < end_column; column += kWidth) {
        Tile tile = {.left = widened.data(),
                     .right = reinterpret_cast<const T*>(b_.at(k, column)),
                     .depth = block.columns,
                     .out = nullptr,
                     .out_stride = c_.row_stride,
                     .add = k > 0 || store_ == head::Store::kAdd};
        T* const out = reinterpret_cast<T*>(c_.at(row, column));
        const int64_t columns = std::min<int64_t>(kWidth, end_column - column);
        for (int64_t i = 0; i < block.rows; i += kTileRows) {
          next.step();
          tile.left = widened.data() + i * kBlockStride;
          tile.out = out + i * c_.row_stride;
          multiply_part<kTileVectors>(tile, std::min<int64_t>(kTileRows, block.rows - i), columns);
        }
      }
    }
  }

  struct Tile {
    const T* left;
    const T* right;
    int64_t depth;
    T* out;
    int64_t out_stride;
    bool add;
  };

  // Uses as few vectors as hold the columns, and writes nothing past the matrix's edges.
  template <int kVectors>
  static HWY_INLINE void multiply_part(const Tile& tile, int64_t rows, int64_t columns) {
    if constexpr (kVectors > 1) {
      if (columns <= (kVectors - 1) * V::kLanes) {
        return multiply_part<kVectors - 1>(tile, rows, columns);
      }
    }
    if (rows == kTileRows && columns == kVectors * V::kLanes) return multiply_tile<kVectors>(tile);
    Buffer<T, kTileRows * kWidth> whole;
    multiply_tile<kVectors>({tile.left, tile.right, tile.depth, whole.data(), kWidth, false});
    for (int64_t i = 0; i < rows; ++i) {
      T* out = tile.out + i * tile.out_stride;
      for (int64_t j = 0; j < columns; ++j) {
        out[j] = tile.add ? out[j] + whole[i * kWidth + j] : whole[i * kWidth + j];
      }
    }
  }

  // The sums start from 0 and join the output last, so rounding errors grow in two short chains.
  template <int kVectors>
  static HWY_NOINLINE void multiply_tile(const Tile& tile) {
    std::array<std::array<V, kVectors>, kTileRows> sums;
#pragma GCC unroll 12
    for (int i = 0; i < kTileRows; ++i) {
      __builtin_prefetch(tile.out + i * tile.out_stride, 1);
      for (int j = 0; j < kVectors; ++j) sums[i][j] = 0;
    }
    const T* left = tile.left;
    const T* right = tile.right;
#pragma GCC unroll 4
    for (int64_t k = tile.depth; k > 0; --k, ++left, right += kWidth) {
      std::array<V, kVectors> strip_row;
      for (int j = 0; j < kVectors; ++j) strip_row[j] = V::load(right + j * V::kLanes);
#pragma GCC unroll 12
      for (int i = 0; i < kTileRows; ++i) {
        const V element = left[i * kBlockStride];
        for (int j = 0; j < kVectors; ++j) sums[i][j] = mul_add(element, strip_row[j], sums[i][j]);
      }
    }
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
