// The inner kernels of the narrow schedule. A vector holds the sums of several rows for one column.
#if defined(OAR_CPU_MATMUL_NARROW_KERNELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_NARROW_KERNELS_INL_H_
#undef OAR_CPU_MATMUL_NARROW_KERNELS_INL_H_
#else
#define OAR_CPU_MATMUL_NARROW_KERNELS_INL_H_
#endif

#include <bit>

#include "backends/cpu/matmul/blocks-inl.h"
#include "backends/cpu/matmul/prefetcher.h"
#include "backends/cpu/simd/squares-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
template <class Instruction>
class NarrowKernels {
  using T = typename Instruction::Sum;
  using V = Vec<T>;
  static constexpr int kLanes = V::kLanes;

 public:
  // With more columns, the tiled schedule is as fast.
  static constexpr int kMostColumns = std::min(kLanes, 8);
  // The rows that a RowKernel takes.
  static constexpr int kRows = std::max(16, 2 * kLanes);

  // Dense rows of the left factor.
  struct Rows {
    const std::byte* data;
    int64_t stride;  // in bytes
    int64_t lines;   // the length of each, in cache lines
  };

  // In both kernels, `right` has a word for each column at each depth, and `sums` has a line for
  // each column. This one overwrites the sums. It steps the prefetcher for each cache line of
  // each vector of rows.
  using RowKernel = void (*)(const Rows& left, const T* right, T* sums, matmul::RowsPrefetcher&);
  // This one adds to them. `left` has a line for each word of depth, and `rows` is a whole number
  // of strips. It steps the prefetcher for each strip of each line.
  using ColumnKernel = void (*)(const T* left, int64_t rows, int64_t words, const T* right, T* sums,
                                matmul::RowsPrefetcher);

  // Returns null for a dtype that must be converted first. `columns` is a power of two.
  static RowKernel by_row(DType dtype, int columns) {
    return with_constant(columns, [dtype]<int kColumns>() -> RowKernel {
      if (dtype == Instruction::kInput) return multiply_rows<kColumns, false>;
      if constexpr (Instruction::kInput == DType::kF32) {
        if (dtype == DType::kBF16) return multiply_rows<kColumns, true>;
      }
      return nullptr;
    });
  }
  static ColumnKernel by_column(int columns) {
    return with_constant(columns,
                         []<int kColumns>() -> ColumnKernel { return multiply_columns<kColumns>; });
  }

 private:
  using Tag = typename V::Tag;
  static constexpr int kSquaresPerLine = kCacheLine / 16;

  template <int kColumns = kMostColumns, class Choose>
  static auto with_constant(int columns, Choose choose) {
    if constexpr (kColumns > 1) {
      if (columns < kColumns) return with_constant<kColumns / 2>(columns, choose);
    }
    return choose.template operator()<kColumns>();
  }

  template <size_t kColumns>
  static HWY_INLINE void add_terms(V left, const T* right, std::array<V, kColumns>& sums) {
#pragma GCC unroll 8
    for (size_t j = 0; j < kColumns; ++j) {
      sums[j] = Instruction::add_products(left, word_at(right + j), sums[j]);
    }
  }

  // Adds the terms of one cache line from each of kLanes rows. With kWidens the rows are bfloat16,
  // which are transposed as pairs, and only then made into floats.
  template <bool kWidens, size_t kColumns>
  static HWY_INLINE void add_line(const std::byte* left, int64_t stride, const T* right,
                                  std::array<V, kColumns>& sums) {
    // Rows that are a multiple of 4 KiB apart share a set of the L1 cache, and 16 of them do not
    // fit in it. So AVX-512, which has the registers, loads each row's line all at once.
    constexpr int kAtOnce = kLanes > 8 ? kSquaresPerLine : 1;
#pragma GCC unroll 1
    for (const std::byte* const end = left + kCacheLine; left < end; left += 16 * kAtOnce) {
      std::array<Squares<Tag>, kAtOnce> squares = {};
#pragma GCC unroll 4
      for (int i = 0; i < kPiece<T>; ++i) {
#pragma GCC unroll 4
        for (int s = 0; s < kAtOnce; ++s) {
          squares[s][i] = load_pieces(Tag(), left + i * stride + 16 * s, stride);
        }
      }
#pragma GCC unroll 4
      for (const Squares<Tag>& square : squares) {
#pragma GCC unroll 4
        for (const V words : transpose_squares(Tag(), square)) {
          if constexpr (kWidens) {
            add_terms(shift_bits_left<16>(words), right, sums);
            right += kColumns;
            add_terms(V(hn::And(words.raw, V(std::bit_cast<T>(0xFFFF0000U)).raw)), right, sums);
          } else {
            add_terms(words, right, sums);
          }
          right += kColumns;
        }
      }
    }
  }

  template <int kColumns, bool kWidens>
  static HWY_NOINLINE void multiply_rows(const Rows& left, const T* right, T* out,
                                         matmul::RowsPrefetcher& prefetcher) {
    // Each addition waits for the one before it in its sum. With few columns, several groups of
    // rows take turns, so that the processor has other sums to work on meanwhile.
    constexpr int kGroups = std::clamp(4 / kColumns, 1, kRows / kLanes);
    constexpr int kRightPerLine = kCacheLine / sizeof(T) * (kWidens ? 2 : 1) * kColumns;
    const int64_t stride = left.stride;
    matmul::RowsPrefetcher ahead = prefetcher;  // a local copy can stay in registers
    for (int row = 0; row < kRows; row += kGroups * kLanes) {
      std::array<std::array<V, kColumns>, kGroups> sums;
      for (auto& group : sums) {
        for (V& sum : group) sum = 0;
      }
      for (int64_t line = 0; line < left.lines; ++line) {
#pragma GCC unroll 8
        for (int g = 0; g < kGroups; ++g) {
          ahead.step();
          add_line<kWidens>(left.data + (row + g * kLanes) * stride + line * kCacheLine, stride,
                            right + line * kRightPerLine, sums[g]);
        }
      }
#pragma GCC unroll 8
      for (int g = 0; g < kGroups; ++g) {
#pragma GCC unroll 8
        for (int j = 0; j < kColumns; ++j) sums[g][j].store(out + j * kRows + row + g * kLanes);
      }
    }
    prefetcher = ahead;
  }

  template <int kColumns>
  static HWY_NOINLINE void multiply_columns(const T* left, int64_t rows, int64_t words,
                                            const T* right, T* out, matmul::RowsPrefetcher ahead) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      std::array<V, kColumns> sums;
#pragma GCC unroll 8
      for (int j = 0; j < kColumns; ++j) sums[j] = V::load(out + j * rows + row);
      for (int64_t k = 0; k < words; ++k) {
        if (row % kStrip<T> == 0) ahead.step();
        add_terms(V::load(left + k * rows + row), right + k * kColumns, sums);
      }
#pragma GCC unroll 8
      for (int j = 0; j < kColumns; ++j) sums[j].store(out + j * rows + row);
    }
  }
};
#endif

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
