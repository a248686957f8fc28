// Copies and converts matrices, with or without strips, using the transfers of transfer-inl.h.
#if defined(OAR_CPU_MATMUL_COPY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_COPY_INL_H_
#undef OAR_CPU_MATMUL_COPY_INL_H_
#else
#define OAR_CPU_MATMUL_COPY_INL_H_
#endif

#include <bit>
#include <cstring>

#include "backends/cpu/matmul/matrix_view.h"
#include "backends/cpu/simd/transfer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Cuts a matrix into pieces that one transfer can take, and calls move(grid, lines, length, row,
// column) for each. The matrix has at most kMaxTransfer columns.
template <class Move>
HWY_INLINE void for_each_transfer(const MatrixView& matrix, Move move) {
  const int64_t width = matrix.strip != 0 ? matrix.strip : matrix.columns;
  for (int64_t column = 0; column < matrix.columns; column += width) {
    const auto length = static_cast<int>(std::min(width, matrix.columns - column));
    const int64_t height = kMaxTransfer / length;
    for (int64_t row = 0; row < matrix.rows; row += height) {
      move(Grid{matrix.at(row, column), matrix.dtype, matrix.row_stride, matrix.column_stride},
           static_cast<int>(std::min(height, matrix.rows - row)), length, row, column);
    }
  }
}

// For a grid whose address is not a multiple of its element size. It is first copied as bytes.
template <class T>
HWY_NOINLINE void read_unaligned(const Grid& from, int lines, int length, T* to,
                                 int64_t to_stride) {
  Buffer<std::byte, kMaxTransfer * sizeof(double)> staged;
  const int64_t size = size_of(from.dtype);
  // A column-major grid stays column-major, so that each memcpy moves a long run.
  const bool by_column = from.stride != 1 && from.line_stride == 1;
  const int64_t runs = by_column ? length : lines;
  const int64_t run = by_column ? lines : length;
  const int64_t run_stride = by_column ? from.stride : from.line_stride;
  const int64_t together = by_column || from.stride == 1 ? run : 1;
  for (int64_t i = 0; i < runs; ++i) {
    for (int64_t j = 0; j < run; j += together) {
      std::memcpy(staged.data() + (i * run + j) * size,
                  from.data + (i * run_stride + j * from.stride) * size, together * size);
    }
  }
  read_grid({staged.data(), from.dtype, by_column ? 1 : run, by_column ? run : 1}, lines, length,
            to, to_stride);
}

inline bool is_column_major(const MatrixView& matrix) {
  return matrix.strip == 0 && matrix.row_stride == 1 && matrix.column_stride != 1;
}

// For a column-major matrix. Vectors can convert only in the direction in which it is dense, so a
// tile is converted first and transposed after.
template <class T>
HWY_NOINLINE void read_by_columns(const MatrixView& from, T* to, int64_t to_stride) {
  constexpr int64_t kElements = 4096;
  Buffer<T, kElements> converted;
  const int64_t height = std::min(from.rows, kElements / std::min<int64_t>(from.columns, 16));
  const int64_t width = std::bit_floor<uint64_t>(kElements / height);
  for (int64_t column = 0; column < from.columns; column += width) {
    const auto columns = static_cast<int>(std::min(width, from.columns - column));
    for (int64_t row = 0; row < from.rows; row += height) {
      const auto rows = static_cast<int>(std::min(height, from.rows - row));
      Grid tile = {from.at(row, column), from.dtype, 1, from.column_stride};
      if (from.dtype != kDTypeOf<T>) {
        read_grid({tile.data, tile.dtype, tile.stride, 1}, columns, rows, converted.data(), rows);
        tile = {reinterpret_cast<std::byte*>(converted.data()), kDTypeOf<T>, 1, rows};
      }
      read_grid(tile, rows, columns, to + row * to_stride + column, to_stride);
    }
  }
}

template <class T>
void read_matrix(const MatrixView& from, T* to, int64_t to_stride) {
  const bool aligned = (reinterpret_cast<uintptr_t>(from.data) & (size_of(from.dtype) - 1)) == 0;
  if (aligned && is_column_major(from) && from.rows > 1 && from.columns > 0) {
    return read_by_columns(from, to, to_stride);
  }
  const auto read = aligned ? read_grid<T> : read_unaligned<T>;
  for_each_transfer(
      from, [&](const Grid& grid, int lines, int length, int64_t row, int64_t column) OAR_LAMBDA {
        read(grid, lines, length, to + row * to_stride + column, to_stride);
      });
}

template <class T>
void write_matrix(const T* from, int64_t from_stride, const MatrixView& to) {
  for_each_transfer(
      to, [&](const Grid& grid, int lines, int length, int64_t row, int64_t column) OAR_LAMBDA {
        write_grid(from + row * from_stride + column, from_stride, lines, length, grid);
      });
}

template <class T>
void copy_matrix(const MatrixView& from, const MatrixView& to) {
  // Dense rows of T need no staging. It pays for a few rows of strips, though, since each strip is
  // a call of its own here.
  if (to.dtype == kDTypeOf<T> && to.column_stride == 1 && (to.strip == 0 || to.rows >= 8)) {
    const int64_t width = to.strip != 0 ? to.strip : kMaxTransfer / 64 * 64;
    for (int64_t column = 0; column < to.columns && to.rows > 0; column += width) {
      read_matrix(from.column_range(column, std::min(width, to.columns - column)),
                  reinterpret_cast<T*>(to.at(0, column)), to.row_stride);
    }
    return;
  }
  constexpr int64_t kElements = 4096;
  Buffer<T, kElements> staged;
  // A whole number of strips. A piece that is to be transposed needs several rows.
  const bool transposes = to.rows > 1 && (is_column_major(from) || is_column_major(to));
  const int64_t most_columns = transposes ? 128 : kElements;
  for (int64_t column = 0; column < to.columns; column += most_columns) {
    const int64_t width = std::min(most_columns, to.columns - column);
    for (int64_t row = 0; row < to.rows; row += kElements / width) {
      const int64_t height = std::min(kElements / width, to.rows - row);
      read_matrix(from.row_range(row, height).column_range(column, width), staged.data(), width);
      write_matrix(staged.data(), width, to.row_range(row, height).column_range(column, width));
    }
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
