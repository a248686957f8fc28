// The bfloat16 format for AMX, and its emulation in float32 for any processor.
//
// A task copies a block of the left factor to its stack, padded with zeros to whole tiles. The tile
// kernel multiplies that block by one strip of the right factor into a small buffer, which is then
// added to the result. So the kernel sees no edges, and the order of an element's terms depends
// only on the depth. With few tokens a block is used once, and the copy would cost more than the
// product. Then the kernel reads the block where it lies, if that already consists of whole
// bfloat16 tiles.
#if defined(OAR_CPU_MATMUL_AMX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_AMX_INL_H_
#undef OAR_CPU_MATMUL_AMX_INL_H_
#else
#define OAR_CPU_MATMUL_AMX_INL_H_
#endif

#include "backends/cpu/matmul/host_tiles.h"
#include "backends/cpu/matmul/kernels-inl.h"
#include "backends/cpu/matmul/pairs-inl.h"
#include "backends/cpu/matmul/prefetcher.h"
#include "backends/cpu/tasks.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

class AmxProduct {
 public:
  template <bool kBorrows>
  static void multiply(const oar_executor& executor, const MatrixView& a, const MatrixView& b,
                       const MatrixView& c, Store store) {
    if (c.rows != 0 && c.columns != 0) AmxProduct(a, b, c, store).run(executor, kBorrows);
  }

  // A provider for an older instruction set is chosen in order to leave newer ones alone.
  static matmul::Support amx_support() {
    const matmul::Support best =
        HWY_TARGET == HWY_AVX3 ? matmul::Support::kFaster : matmul::Support::kSlower;
    return std::min(matmul::HostTiles::support(), best);
  }

  static matmul::Support emulation_support() { return matmul::Support::kSlower; }

 private:
  using V = Vec<float>;
  static constexpr int64_t kUnit = matmul::kTileUnit;
  static constexpr int64_t kWidth = kStrip<float>;
  // A call into PyTorch has a fixed cost, so blocks are as large as a task's stack allows.
  static constexpr int64_t kBlockRows = 96;
  static constexpr int64_t kDepth = 384;
  // The extra cache line keeps a tile's rows in different cache sets.
  static constexpr int64_t kBlockStride = kDepth + kCacheLine / sizeof(uint16_t);
  // This many columns of the right factor stay in the L2 cache from one block of rows to the next.
  static constexpr int64_t kMostGroupColumns = 512;

  AmxProduct(const MatrixView& a, const MatrixView& b, const MatrixView& c, Store store)
      : a_(a), b_(b), c_(c), store_(store), row_blocks_(ceil_div(c.rows, kBlockRows)) {
    constexpr int64_t kFewestUnits = 16;
    const int64_t groups =
        std::max(ceil_div(kFewestUnits, row_blocks_), ceil_div(c.columns, kMostGroupColumns));
    group_columns_ = round_up(ceil_div(c.columns, groups), kWidth);
    const int64_t depth = std::max(a.columns / kUnit * kUnit, kUnit);
    depth_step_ = round_up(ceil_div(depth, ceil_div(depth, kDepth)), kUnit);
  }

  void run(const oar_executor& executor, bool borrows) const {
    constexpr int64_t kTermsPerCost = 96;
    const int64_t terms = std::min(kBlockRows, c_.rows) * group_columns_;
    const Work work = {row_blocks_ * ceil_div(c_.columns, group_columns_),
                       terms * (1 + a_.columns / kTermsPerCost), Subnormals::kMayFlush};
    sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
      matmul::HostTiles host;
      for (int64_t unit = begin; unit < end; ++unit) run_unit(unit, borrows ? &host : nullptr);
      return 0.0;
    });
  }

  // Computes the result for one block of rows and one group of columns. What is left of the depth
  // after the whole tiles is a step of its own. So is a depth of 0, which sets the result to zero.
  void run_unit(int64_t unit, matmul::HostTiles* host) const {
    const int64_t row = unit % row_blocks_ * kBlockRows;
    const int64_t first = unit / row_blocks_ * group_columns_;
    const int64_t whole = a_.columns / kUnit * kUnit;
    for (int64_t k = 0; k < whole; k += depth_step_) {
      run_step(row, first, k, std::min(depth_step_, whole - k), host);
    }
    if (whole < a_.columns || whole == 0) run_step(row, first, whole, a_.columns - whole, host);
  }

  // PyTorch keeps kernels for each stride that it has seen, so we pass on only a limited set of
  // them. That set has the widths of language models, and keeps a block's offsets within 32 bits.
  bool reads_in_place(const MatrixView& block) const {
    constexpr int64_t kLongestStride = 32768;
    const int64_t stride = block.row_stride;
    const bool is_dense = block.dtype == DType::kBF16 && a_.strip == 0 &&
                          block.column_stride == 1 &&
                          reinterpret_cast<uintptr_t>(block.data) % sizeof(uint16_t) == 0;
    const bool is_whole = block.rows % kUnit == 0 && block.columns >= kUnit;
    const bool stride_fits =
        stride >= block.columns && stride <= kLongestStride && stride % kUnit == 0;
    return c_.columns <= kWidth && is_dense && is_whole && stride_fits;
  }

  // The block that follows one which ends at depth k: further along its rows, or else below them.
  MatrixView next_block(int64_t row, int64_t k) const {
    if (k == a_.columns) {
      row += kBlockRows;
      k = 0;
    }
    if (row >= a_.rows || a_.strip != 0) return {};
    return a_.row_range(row, std::min(kBlockRows, a_.rows - row))
        .column_range(k, std::min(depth_step_, a_.columns - k));
  }

  HWY_NOINLINE void run_step(int64_t row, int64_t first, int64_t k, int64_t depth,
                             matmul::HostTiles* host) const {
    const int64_t rows = std::min(kBlockRows, c_.rows - row);
    const int64_t end = std::min(first + group_columns_, c_.columns);
    Buffer<uint16_t, kBlockRows * kBlockStride> left;
    Buffer<uint16_t, kUnit * kWidth> padded_right;
    Buffer<float, kBlockRows * kWidth> sums;
    matmul::TileProduct product = {.rows = round_up(rows, kUnit),
                                   .columns = kWidth,
                                   .depth = std::max(depth, kUnit),
                                   .left = left.data(),
                                   .left_stride = kBlockStride,
                                   .right = padded_right.data(),
                                   .sums = sums.data()};
    const bool is_short = depth < kUnit;
    if (is_short) padded_right.fill(0);
    for (int64_t i = is_short ? 0 : rows; i < product.rows; ++i) {
      std::fill_n(left.data() + i * kBlockStride, product.depth, 0);
    }
    const MatrixView block = a_.row_range(row, rows).column_range(k, depth);
    matmul::RowsPrefetcher ahead;
    if (reads_in_place(block)) {
      product.left = reinterpret_cast<const uint16_t*>(block.data);
      product.left_stride = block.row_stride;
    } else {
      read_bfloat16(block, left.data(), kBlockStride);
      ahead = {next_block(row, k + depth), ceil_div(end - first, kWidth)};
    }
    for (int64_t column = first; column < end; column += kWidth) {
      ahead.step();
      const auto* const right = reinterpret_cast<const uint16_t*>(b_.at(k, column));
      if (is_short) {
        std::copy_n(right, round_up(depth, 2) * kWidth, padded_right.data());
      } else {
        product.right = right;
      }
      if (host == nullptr || !host->multiply(product)) emulate(product);
      store(sums.data(), rows, std::min(kWidth, end - column),
            reinterpret_cast<float*>(c_.at(row, column)), k > 0 || store_ == Store::kAdd);
    }
  }

  HWY_INLINE void store(const float* sums, int64_t rows, int64_t columns, float* out,
                        bool add) const {
    const int64_t stride = c_.row_stride;
    for (int64_t i = 0; i < rows; ++i, sums += kWidth, out += stride) {
      int64_t j = 0;
      for (; j + V::kLanes <= columns; j += V::kLanes) {
        (add ? V::load(out + j) + V::load(sums + j) : V::load(sums + j)).store(out + j);
      }
      for (; j < columns; ++j) out[j] = add ? out[j] + sums[j] : sums[j];
    }
  }

  // The same product in float32 arithmetic, a few rows at a time.
  static HWY_NOINLINE void emulate(const matmul::TileProduct& product) {
    constexpr int kRows = 4;
    const V::BitsTag tag;
    const auto widened = [&](hn::Vec<V::BitsTag> pairs) OAR_LAMBDA {
      return std::array<V, 2>{hn::BitCast(V::Tag(), hn::ShiftLeft<16>(pairs)),
                              hn::BitCast(V::Tag(), hn::And(pairs, hn::Set(tag, 0xFFFF0000U)))};
    };
    for (int64_t row = 0; row < product.rows; row += kRows) {
      std::array<std::array<V, kStripVectors>, kRows> sums;
      for (auto& line : sums) line.fill(0);
      for (int64_t k = 0; k < product.depth; k += 2) {
        const auto* const words = reinterpret_cast<const uint32_t*>(product.right + k * kWidth);
        std::array<std::array<V, 2>, kStripVectors> right;
#pragma GCC unroll 4
        for (int j = 0; j < kStripVectors; ++j) {
          right[j] = widened(hn::LoadU(tag, words + j * V::kLanes));
        }
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
          uint32_t pair = 0;
          std::memcpy(&pair, product.left + (row + i) * product.left_stride + k, sizeof pair);
          const std::array<V, 2> left = widened(hn::Set(tag, pair));
#pragma GCC unroll 4
          for (int j = 0; j < kStripVectors; ++j) {
            sums[i][j] = mul_add(left[1], right[j][1], mul_add(left[0], right[j][0], sums[i][j]));
          }
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
        for (int j = 0; j < kStripVectors; ++j) {
          sums[i][j].store(product.sums + (row + i) * kWidth + j * V::kLanes);
        }
      }
    }
  }

  const MatrixView& a_;
  const MatrixView& b_;
  const MatrixView& c_;
  Store store_;
  int64_t row_blocks_;
  int64_t group_columns_ = 0;
  int64_t depth_step_ = 0;
};

// The emulation claims AMX's rate too, so that the head works through it in the same steps.
template <bool kBorrows>
inline constexpr matmul::Format kTileFormat = {
    .name = kBorrows ? "amx" : "emulated",
    .input = DType::kBF16,
    .sum = DType::kF32,
    .strip = kStrip<float>,
    .speedup = 16,
    .support = kBorrows ? AmxProduct::amx_support : AmxProduct::emulation_support,
    .pack = pack_pairs,
    .multiply = AmxProduct::multiply<kBorrows>};

inline constexpr matmul::Format kAmxFormat = kTileFormat<true>;
inline constexpr matmul::Format kEmulatedFormat = kTileFormat<false>;

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
