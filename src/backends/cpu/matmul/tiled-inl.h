// The usual schedule of a product, which puts a column of the result in each lane.
//
// A task converts a block of the left factor into a buffer on its stack. It then multiplies that
// block by each strip of the right factor, a tile of the result at a time, keeping the tile's sums
// in registers. The strip's rows stay in the L1 cache while all of the block's tiles use them.
#if defined(OAR_CPU_MATMUL_TILED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_TILED_INL_H_
#undef OAR_CPU_MATMUL_TILED_INL_H_
#else
#define OAR_CPU_MATMUL_TILED_INL_H_
#endif

#include "backends/cpu/matmul/blocks-inl.h"
#include "backends/cpu/matmul/prefetcher.h"
#include "backends/cpu/tasks.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class Instruction>
class TiledProduct {
 public:
  static void multiply(const oar_executor& executor, const MatrixView& a, const MatrixView& b,
                       const MatrixView& c, Store store) {
    const TiledProduct product(a, b, c, store, executor.parallel_for != nullptr);
    constexpr int64_t kTermsPerCost = 24 * kTerms;
    const int64_t terms = std::min<int64_t>(kBlockRows, c.rows) * product.group_columns_;
    const Work work = {product.row_blocks_ * ceil_div(c.columns, product.group_columns_),
                       terms * (1 + a.columns / kTermsPerCost), Subnormals::kMayFlush};
    sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t unit = begin; unit < end; ++unit) product.run(unit);
      return 0.0;
    });
  }

 private:
  using T = typename Instruction::Sum;
  using V = Vec<T>;
  using Block = Blocks<Instruction>;
  static constexpr int kTerms = Instruction::kTerms;
  static constexpr int kWidth = kStrip<T>;
  // A tile's sums take 12 of 16 registers, or 24 of 32. That leaves room for one row of the strip
  // and one element of the left factor.
  static constexpr int kTileRows = HWY_TARGET == HWY_AVX3 ? 12 : 6;
  static constexpr int kBlockRows = 48;
  static constexpr int kBlockStride = Block::kStride;
  // The words that a tile covers between two steps of the prefetchers.
  static constexpr int kWordsPerStep = 4;
  static constexpr int kStripBytesPerStep =
      kWordsPerStep * kWidth * sizeof(T) * kTileRows / kBlockRows;

  TiledProduct(const MatrixView& a, const MatrixView& b, const MatrixView& c, Store store,
               bool has_threads)
      : a_(a),
        b_(b),
        c_(c),
        store_(store),
        row_blocks_(ceil_div(c.rows, kBlockRows)),
        depth_step_(Block::depth_step(a.columns)) {
    // Each group of columns converts the left factor again. So the columns are split only as far
    // as needed to give the threads enough tasks when there are few rows.
    const int64_t fewest_units = has_threads ? 16 : 1;
    group_columns_ = round_up(ceil_div(c.columns, ceil_div(fewest_units, row_blocks_)), kWidth);
  }

  MatrixView block_at(int64_t row, int64_t k) const {
    return a_.row_range(row, std::clamp<int64_t>(a_.rows - row, 0, kBlockRows))
        .column_range(k, std::min(depth_step_, a_.columns - k));
  }

  // The arguments of the inner kernel.
  struct Tile {
    const T* left;
    const T* right;
    int64_t words;
    T* out;
    int64_t out_stride;
    bool add;
  };

  // These fetch the next block and the next strip during the arithmetic on the current ones,
  // because both factors can be far larger than any cache.
  struct Prefetchers {
    matmul::RowsPrefetcher block;
    matmul::RunPrefetcher strip;
  };

  // Computes the result for one block of rows and one group of columns.
  void run(int64_t unit) const {
    const int64_t row = unit % row_blocks_ * kBlockRows;
    const int64_t first = unit / row_blocks_ * group_columns_;
    const int64_t end = std::min(first + group_columns_, c_.columns);
    Buffer<T, kBlockRows * kBlockStride> converted;
    // This runs once even if the depth is 0, since the result must then be set to zero.
    for (int64_t k = 0; k == 0 || k < a_.columns; k += depth_step_) {
      const MatrixView block = block_at(row, k);
      const int64_t words = ceil_div(block.columns, kTerms);
      Instruction::read_rows(block, converted.data(), kBlockStride);
      for (int64_t spare = block.rows; spare % kTileRows != 0; ++spare) {
        std::fill_n(converted.data() + spare * kBlockStride, words, T{0});
      }
      const int64_t next_k = k + depth_step_ < a_.columns ? k + depth_step_ : 0;
      const int64_t steps = ceil_div(block.rows, kTileRows) * (words / kWordsPerStep);
      Prefetchers prefetchers;
      prefetchers.block = {block_at(next_k == 0 ? row + kBlockRows : row, next_k),
                           steps * ceil_div(end - first, kWidth)};
      for (int64_t column = first; column < end; column += kWidth) {
        prefetchers.strip = {
            column + kWidth < end ? b_.at(k, column + kWidth) : b_.at(next_k, first),
            kStripBytesPerStep};
        const auto* const right = reinterpret_cast<const T*>(b_.at(k, column));
        auto* const out = reinterpret_cast<T*>(c_.at(row, column));
        for (int64_t i = 0; i < block.rows; i += kTileRows) {
          const Tile tile = {.left = converted.data() + i * kBlockStride,
                             .right = right,
                             .words = words,
                             .out = out + i * c_.row_stride,
                             .out_stride = c_.row_stride,
                             .add = k > 0 || store_ == Store::kAdd};
          multiply_part<kStripVectors>(tile, std::min<int64_t>(kTileRows, block.rows - i),
                                       std::min<int64_t>(kWidth, end - column), prefetchers);
        }
      }
    }
  }

  // Uses as few vectors as hold the columns, and writes nothing past the matrix's edges.
  template <int kVectors>
  static HWY_INLINE void multiply_part(const Tile& tile, int64_t rows, int64_t columns,
                                       Prefetchers& prefetchers) {
    if constexpr (kVectors > 1) {
      if (columns <= (kVectors - 1) * V::kLanes) {
        return multiply_part<kVectors - 1>(tile, rows, columns, prefetchers);
      }
    }
    if (rows == kTileRows && columns == kVectors * V::kLanes) {
      return multiply_tile<kVectors>(tile, prefetchers);
    }
    Buffer<T, kTileRows * kWidth> whole;
    multiply_tile<kVectors>({tile.left, tile.right, tile.words, whole.data(), kWidth, false},
                            prefetchers);
    for (int64_t i = 0; i < rows; ++i) {
      T* out = tile.out + i * tile.out_stride;
      for (int64_t j = 0; j < columns; ++j) {
        out[j] = tile.add ? out[j] + whole[i * kWidth + j] : whole[i * kWidth + j];
      }
    }
  }

  template <int kVectors>
  static HWY_NOINLINE void multiply_tile(const Tile& tile, Prefetchers& prefetchers) {
    std::array<std::array<V, kVectors>, kTileRows> sums;
#pragma GCC unroll 12
    for (int i = 0; i < kTileRows; ++i) {
      for (int j = 0; j < kVectors * V::kLanes; j += Block::kLineWords) {
        __builtin_prefetch(tile.out + i * tile.out_stride + j, 1);
      }
      for (int j = 0; j < kVectors; ++j) sums[i][j] = 0;
    }
    const T* left = tile.left;
    const T* right = tile.right;
    Prefetchers ahead = prefetchers;  // a local copy can stay in registers
    for (const T* const end = left + tile.words; left < end;) {
      ahead.block.step();
      ahead.strip.step();
      // If this loop is unrolled, GCC runs out of registers and keeps sums in memory.
#pragma GCC unroll 1
      for (const T* const stop = left + std::min<int64_t>(kWordsPerStep, end - left); left < stop;
           ++left, right += kWidth) {
        std::array<V, kVectors> strip_row;
        for (int j = 0; j < kVectors; ++j) strip_row[j] = V::load(right + j * V::kLanes);
#pragma GCC unroll 12
        for (int i = 0; i < kTileRows; ++i) {
          const T word = word_at(left + i * kBlockStride);
          for (int j = 0; j < kVectors; ++j) {
            sums[i][j] = Instruction::add_products(strip_row[j], word, sums[i][j]);
          }
        }
      }
    }
    prefetchers = ahead;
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
  Store store_;
  int64_t row_blocks_;
  int64_t depth_step_;
  int64_t group_columns_ = 0;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
