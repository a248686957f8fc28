#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul/pairs.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/matmul/copy-inl.h"
#include "backends/cpu/matmul/pairs-inl.h"
#include "backends/cpu/simd/convert-inl.h"
#include "base/dims.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = Vec<float>::kLanes;

// Where a matrix goes: lines of 32-bit words, each holding two elements.
struct PairLines {
  uint16_t* data;
  int64_t stride;  // in elements
  // Whether a word holds elements of two rows, or else two neighbours in one row.
  bool joins_rows;

  // The row or the column, whichever is paired, must be even.
  PairLines from(int64_t row, int64_t column) const {
    const int64_t offset = joins_rows ? row / 2 * stride + 2 * column : row * stride + column;
    return {data + offset, stride, joins_rows};
  }
};

// A vector of elements as bfloat16, each in the low half of a word.
HWY_INLINE hn::Vec<SignedWords> low_halves(const uint16_t* from) { return load_half_words(from); }
HWY_INLINE hn::Vec<SignedWords> low_halves(const float* from) {
  return round_off<16>(BFloat16::roundable(Vec<float>::load(from)));
}

// A null `high` stands for zeros.
template <class Stored>
HWY_INLINE void join_rows(const Stored* low, const Stored* high, int64_t count, uint16_t* to) {
  const auto join = [&](const Stored* first, const Stored* second, uint16_t* out) OAR_LAMBDA {
    const auto words = hn::Or(low_halves(first), hn::ShiftLeft<16>(low_halves(second)));
    hn::StoreU(words, SignedWords(), reinterpret_cast<int32_t*>(out));
  };
  int64_t j = 0;
  for (; high != nullptr && j + kLanes <= count; j += kLanes) join(low + j, high + j, to + 2 * j);
  for (; j < count; j += kLanes) {
    const int64_t part = std::min(kLanes, count - j);
    std::array<Stored, kLanes> first = {};
    std::array<Stored, kLanes> second = {};
    alignas(int32_t) std::array<uint16_t, 2 * kLanes> joined = {};
    std::copy_n(low + j, part, first.data());
    if (high != nullptr) std::copy_n(high + j, part, second.data());
    join(first.data(), second.data(), joined.data());
    std::copy_n(joined.data(), 2 * part, to + 2 * j);
  }
}

HWY_INLINE void copy_row(const uint16_t* from, int64_t count, uint16_t* to) {
  std::memcpy(to, from, count * sizeof(uint16_t));
}

HWY_INLINE void copy_row(const float* from, int64_t count, uint16_t* to) {
  int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; j + 2 * kLanes <= count; j += 2 * kLanes) {
    BFloat16::store_pair(Vec<float>::load(from + j), Vec<float>::load(from + j + kLanes), to + j);
  }
#endif
  if (j < count) narrow(from + j, static_cast<int>(count - j), reinterpret_cast<BFloat16*>(to + j));
}

template <class Stored>
HWY_NOINLINE void convert_rows_of(const MatrixView& matrix, PairLines to) {
  const MatrixView from = matrix;  // a local copy can stay in registers
  const auto row = [&](int64_t i) OAR_LAMBDA {
    return reinterpret_cast<const Stored*>(from.data) + i * from.row_stride;
  };
  if (to.joins_rows) {
    for (int64_t i = 0; i < from.rows; i += 2, to.data += to.stride) {
      join_rows(row(i), i + 1 < from.rows ? row(i + 1) : nullptr, from.columns, to.data);
    }
    return;
  }
  for (int64_t i = 0; i < from.rows; ++i, to.data += to.stride) {
    copy_row(row(i), from.columns, to.data);
    if (from.columns % 2 != 0) to.data[from.columns] = 0;
  }
}

bool has_vector_rows(const MatrixView& matrix) {
  return (matrix.dtype == DType::kBF16 || matrix.dtype == DType::kF32) &&
         matrix.column_stride == 1 &&
         (reinterpret_cast<uintptr_t>(matrix.data) & (size_of(matrix.dtype) - 1)) == 0;
}

// For a matrix that has_vector_rows().
void convert_rows(const MatrixView& from, const PairLines& to) {
  (from.dtype == DType::kBF16 ? convert_rows_of<uint16_t> : convert_rows_of<float>)(from, to);
}

// Calls visit(tile, where it goes) for tiles that start at even rows and columns. A tile has at
// most `elements`, even once its sizes are rounded up to even numbers.
template <class Visit>
HWY_INLINE void for_each_tile(const MatrixView& from, const PairLines& to, int64_t elements,
                              Visit visit) {
  constexpr int64_t kWidth = 64;
  for (int64_t column = 0; column < from.columns; column += kWidth) {
    const int64_t width = std::min(kWidth, from.columns - column);
    const int64_t height = elements / round_up(width, 2) / 2 * 2;
    for (int64_t row = 0; row < from.rows; row += height) {
      visit(from.row_range(row, std::min(height, from.rows - row)).column_range(column, width),
            to.from(row, column));
    }
  }
}

// Pairs the elements of the transposed matrix, whose rows are dense, and then transposes the words.
// That takes half as many shuffles as transposing the elements would.
HWY_NOINLINE void convert_columns(const MatrixView& from, const PairLines& to) {
  constexpr int kWords = 4096;
  Buffer<float, kWords> words;
  for_each_tile(from, to, 2 * kWords, [&](const MatrixView& tile, const PairLines& out) OAR_LAMBDA {
    const int64_t lines = out.joins_rows ? ceil_div(tile.rows, 2) : tile.rows;
    const int64_t length = out.joins_rows ? tile.columns : ceil_div(tile.columns, 2);
    convert_rows(tile.transposed(),
                 {reinterpret_cast<uint16_t*>(words.data()), 2 * lines, !out.joins_rows});
    // Copying float32 changes no bit, whatever the words would mean as numbers.
    read_grid({reinterpret_cast<std::byte*>(words.data()), DType::kF32, 1, lines},
              static_cast<int>(lines), static_cast<int>(length), reinterpret_cast<float*>(out.data),
              out.stride / 2);
  });
}

HWY_NOINLINE void convert_through_floats(const MatrixView& from, const PairLines& to) {
  constexpr int kFloats = 2048;
  Buffer<float, kFloats> floats;
  for_each_tile(from, to, kFloats, [&](const MatrixView& tile, const PairLines& out) OAR_LAMBDA {
    read_matrix(tile, floats.data(), tile.columns);
    convert_rows({reinterpret_cast<std::byte*>(floats.data()), DType::kF32, tile.rows, tile.columns,
                  tile.columns, 1},
                 out);
  });
}

// For a matrix without strips.
void convert(const MatrixView& from, const PairLines& to) {
  if (from.rows == 0) return;
  if (has_vector_rows(from)) return convert_rows(from, to);
  if (has_vector_rows(from.transposed())) return convert_columns(from, to);
  convert_through_floats(from, to);
}

}  // namespace

void pack_pairs(const MatrixView& from, const MatrixView& to) {
  const int64_t width = to.strip != 0 ? to.strip : to.columns;
  for (int64_t column = 0; column < to.columns; column += width) {
    convert(from.column_range(column, std::min(width, to.columns - column)),
            {reinterpret_cast<uint16_t*>(to.at(0, column)), 2 * to.row_stride, true});
  }
}

void read_bfloat16(const MatrixView& from, uint16_t* to, int64_t to_stride) {
  const int64_t width = from.strip != 0 ? from.strip : from.columns;
  for (int64_t column = 0; column < from.columns; column += width) {
    convert(from.column_range(column, std::min(width, from.columns - column)),
            {to + column, to_stride, false});
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
