// The schedule for a right factor of so few columns that they would leave most lanes empty. It puts
// a row of the result in each lane instead, and reads the left factor once, at the speed of memory.
//
// A dot product along each row would be simpler, but it would add the terms in another order than
// the tiled schedule does, and a token's scores would then depend on the size of its batch.
#if defined(OAR_CPU_MATMUL_NARROW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_NARROW_INL_H_
#undef OAR_CPU_MATMUL_NARROW_INL_H_
#else
#define OAR_CPU_MATMUL_NARROW_INL_H_
#endif

#include <bit>

#include "backends/cpu/matmul/blocks-inl.h"
#include "backends/cpu/matmul/narrow_kernels-inl.h"
#include "backends/cpu/tasks.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
template <class Instruction>
class NarrowProduct {
  using T = typename Instruction::Sum;
  using Block = Blocks<Instruction>;
  using Kernels = NarrowKernels<Instruction>;

 public:
  static constexpr int kMostColumns = Kernels::kMostColumns;

  // The depth must not be 0.
  static HWY_NOINLINE void multiply(const oar_executor& executor, const MatrixView& a,
                                    const MatrixView& b, const MatrixView& c, Store store) {
    const auto width = static_cast<int>(std::bit_ceil<uint64_t>(c.columns));
    const int64_t step = Block::depth_step(a.columns);
    // A strip takes a cache line or two for each word of depth, and every few rows of `a` read all
    // of it. So the columns in use are copied together, as many blocks at a time as fit here.
    constexpr int64_t kRightWords = (64 << 10) / sizeof(T);
    Buffer<T, kRightWords + Vec<T>::kLanes> right;
    const int64_t span = kRightWords / width * kTerms / step * step;
    for (int64_t k = 0; k < a.columns; k += span) {
      const int64_t depth = std::min(span, a.columns - k);
      compact(b, k, depth, width, right.data());
      const NarrowProduct product = {a.column_range(k, depth),     right.data(), c, width, step,
                                     k > 0 || store == Store::kAdd};
      product.run(executor);
    }
  }

 private:
  static constexpr int kTerms = Instruction::kTerms;
  static constexpr int kRows = Kernels::kRows;
  static constexpr int kLineWords = Block::kLineWords;
  // The most rows in a unit of work, if `a` is column-major.
  static constexpr int kMostRun = 256;

  NarrowProduct(const MatrixView& a, const T* right, const MatrixView& c, int width, int64_t step,
                bool add)
      : a_(a), right_(right), c_(c), width_(width), depth_step_(step), add_(add) {}

  // The kernels take whole cache lines of depth. So the left factor is padded with 0 and the right
  // one with -0, since adding their product, -0, changes no sum, not even the sign of a zero.
  static void compact(const MatrixView& b, int64_t first, int64_t depth, int width, T* to) {
    const auto* from = reinterpret_cast<const T*>(b.at(first, 0));
    const int64_t words = ceil_div(depth, kTerms);
    // Each store overwrites the surplus of the one before.
    for (int64_t k = 0; k < words; ++k) {
      Vec<T>::load(from + k * kStrip<T>).store(to + k * width);
    }
    T negative_zeros = -T{0};
    if constexpr (kTerms == 2) negative_zeros = std::bit_cast<T>(0x80008000U);
    std::fill(to + words * width, to + round_up(words, kLineWords) * width, negative_zeros);
  }

  void run(const oar_executor& executor) const {
    const bool by_column = is_column_major(a_);
    // Longer runs of a column are faster to read, but the threads need enough units.
    constexpr int64_t kFewestUnits = 8;
    const int64_t height =
        by_column ? std::clamp<int64_t>(round_up(a_.rows / kFewestUnits, 64), 64, kMostRun) : kRows;
    constexpr int64_t kTermsPerCost = 16;
    const Work work = {ceil_div(a_.rows, height),
                       height * a_.columns * (2 + width_) / kTermsPerCost, Subnormals::kMayFlush};
    sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t row = begin * height; row < end * height; row += height) {
        by_column ? run_by_column(row, height) : run_by_row(row);
      }
      return 0.0;
    });
  }

  MatrixView rows_at(int64_t row, int64_t most) const {
    return a_.row_range(row, std::clamp<int64_t>(a_.rows - row, 0, most));
  }

  const T* right_at(int64_t k) const { return right_ + k / kTerms * width_; }

  void run_by_row(int64_t row) const {
    const MatrixView rows = rows_at(row, kRows);
    const int64_t size = size_of(rows.dtype);
    const auto converted_kernel = Kernels::by_row(Instruction::kInput, width_);
    const bool dense = rows.rows == kRows && rows.strip == 0 && rows.column_stride == 1 &&
                       reinterpret_cast<uintptr_t>(rows.data) % size == 0;
    const auto direct_kernel = dense ? Kernels::by_row(rows.dtype, width_) : nullptr;
    const int64_t row_bytes = rows.columns * (direct_kernel ? size : size_of(Instruction::kInput));
    matmul::RowsPrefetcher next(rows_at(row + kRows, kRows),
                                ceil_div(row_bytes, kCacheLine) * (kRows / Vec<T>::kLanes));
    Buffer<T, kRows * Block::kStride> converted;
    Buffer<T, kMostColumns * kRows> sums;
    for (int64_t k = 0; k < rows.columns; k += depth_step_) {
      const MatrixView block = rows.column_range(k, std::min(depth_step_, rows.columns - k));
      if (direct_kernel && block.columns * size % kCacheLine == 0) {
        direct_kernel({block.data, block.row_stride * size, block.columns * size / kCacheLine},
                      right_at(k), sums.data(), next);
      } else {
        const int64_t words = ceil_div(block.columns, kTerms);
        const int64_t lines = ceil_div(words, kLineWords);
        Instruction::read_rows(block, converted.data(), Block::kStride);
        for (int64_t i = 0; i < kRows; ++i) {
          T* const line = converted.data() + i * Block::kStride;
          std::fill(line + (i < block.rows ? words : 0), line + lines * kLineWords, T{0});
        }
        converted_kernel({reinterpret_cast<const std::byte*>(converted.data()),
                          Block::kStride * sizeof(T), lines},
                         right_at(k), sums.data(), next);
      }
      store(sums.data(), kRows, row, rows.rows, add_ || k > 0);
    }
  }

  // Here the rows are already side by side, so nothing is transposed.
  void run_by_column(int64_t row, int64_t height) const {
    constexpr int64_t kPieceWords = 16;
    constexpr int64_t kPieceDepth = kPieceWords * kTerms;
    static_assert(Block::kDepthUnit % kPieceDepth == 0);
    const MatrixView rows = rows_at(row, height);
    const int64_t padded = round_up(rows.rows, kStrip<T>);
    const auto piece_at = [&](int64_t k) {
      return rows.column_range(k, std::clamp<int64_t>(rows.columns - k, 0, kPieceDepth));
    };
    const auto kernel = Kernels::by_column(width_);
    Buffer<T, kPieceWords * kMostRun> converted;
    Buffer<T, kMostColumns * kMostRun> sums;
    if (padded != rows.rows) std::fill_n(converted.data(), kPieceWords * padded, T{0});
    for (int64_t first = 0; first < rows.columns; first += depth_step_) {
      std::fill_n(sums.data(), width_ * padded, T{0});
      for (int64_t k = first; k < std::min(first + depth_step_, rows.columns); k += kPieceDepth) {
        const MatrixView piece = piece_at(k);
        Instruction::read_columns(piece, converted.data(), padded);
        const int64_t words = ceil_div(piece.columns, kTerms);
        // Two pieces ahead, because one takes little longer than a load from memory does.
        kernel(converted.data(), padded, words, right_at(k), sums.data(),
               {piece_at(k + 2 * kPieceDepth), padded / kStrip<T> * words});
      }
      store(sums.data(), padded, row, rows.rows, add_ || first > 0);
    }
  }

  // Stores the sums of one block, which have a line for each column.
  void store(const T* sums, int64_t stride, int64_t row, int64_t rows, bool add) const {
    auto* const out = reinterpret_cast<T*>(c_.at(row, 0));
    const int64_t out_stride = c_.row_stride;
    for (int64_t j = 0; j < c_.columns; ++j, sums += stride) {
      for (int64_t i = 0; i < rows; ++i) {
        T& element = out[i * out_stride + j];
        element = add ? element + sums[i] : sums[i];
      }
    }
  }

  MatrixView a_;
  const T* right_;  // `width_` words for each word of depth
  const MatrixView& c_;
  int width_;  // the columns that the kernels compute: a power of two
  int64_t depth_step_;
  bool add_;
};
#endif

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
