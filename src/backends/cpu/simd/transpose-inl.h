// Transposes floats and doubles. Row ops use it to turn rows towards the direction of their
// vectors.
#if defined(OAR_CPU_SIMD_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SIMD_TRANSPOSE_INL_H_
#undef OAR_CPU_SIMD_TRANSPOSE_INL_H_
#else
#define OAR_CPU_SIMD_TRANSPOSE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "backends/cpu/simd/squares-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace transpose_detail {

// One side of a block is a piece long, and the other a vector. A tall block is loaded in pieces and
// stored in whole vectors, and a wide one the other way round.
template <int kRows, int kColumns, class T>
HWY_INLINE void transpose_block(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  using Tag = hn::CappedTag<T, std::max(kRows, kColumns)>;
  constexpr bool kTall = kRows >= kColumns;
  Squares<Tag> block = {};
#pragma GCC unroll 4
  for (int i = 0; i < kPiece<T>; ++i) {
    const T* line = from + i * from_stride;
    block[i] = kTall ? load_pieces(Tag(), line, from_stride) : hn::LoadU(Tag(), line);
  }
  block = transpose_squares(Tag(), block);
#pragma GCC unroll 4
  for (int j = 0; j < kPiece<T>; ++j) {
    T* line = to + j * to_stride;
    kTall ? hn::StoreU(block[j], Tag(), line) : store_pieces(block[j], Tag(), line, to_stride);
  }
}

// If a size is not a multiple of the block's, the last block overlaps the one before it.
template <int kRows, int kColumns, class T>
HWY_NOINLINE void transpose_in_blocks(const T* from, int64_t from_stride, int rows, int columns,
                                      T* to, int64_t to_stride) {
  struct Side {
    ptrdiff_t last;  // where the last block starts
    ptrdiff_t block;
    int64_t from_step;
    int64_t to_step;
  };
  Side inner = {rows - kRows, kRows, from_stride, 1};
  Side outer = {columns - kColumns, kColumns, 1, to_stride};
  // Lines that lie far apart can push each other out of the cache, so the inner loop runs along
  // them, and is done with each before the next.
  if (std::abs(from_stride) > std::abs(to_stride)) std::swap(inner, outer);
  if (inner.last == 0) std::swap(inner, outer);
  for (ptrdiff_t next = 0; next < outer.last + outer.block; next += outer.block) {
    const T* source = from + std::min(next, outer.last) * outer.from_step;
    T* target = to + std::min(next, outer.last) * outer.to_step;
    const auto block_at = [&](ptrdiff_t at) OAR_LAMBDA {
      transpose_block<kRows, kColumns>(source + at * inner.from_step, from_stride,
                                       target + at * inner.to_step, to_stride);
    };
    for (ptrdiff_t at = 0; at < inner.last; at += inner.block) block_at(at);
    block_at(inner.last);
  }
}

// Uses the widest vectors, of at most kLanes, that the sizes allow.
template <int kLanes, class T>
HWY_INLINE void transpose_with(const T* from, int64_t from_stride, int rows, int columns, T* to,
                               int64_t to_stride) {
  if constexpr (kLanes > kPiece<T>) {
    // A store costs more than a load. So tall blocks are better, unless much of them would overlap.
    const bool tall =
        rows >= kLanes && (rows >= std::min(columns, 4 * kLanes) || rows % kLanes == 0);
    if (!tall && columns >= kLanes) {
      return transpose_in_blocks<kPiece<T>, kLanes>(from, from_stride, rows, columns, to,
                                                    to_stride);
    }
    if (!tall) return transpose_with<kLanes / 2>(from, from_stride, rows, columns, to, to_stride);
  }
  transpose_in_blocks<kLanes, kPiece<T>>(from, from_stride, rows, columns, to, to_stride);
}

// Transposes dense rows of 2 or 3 elements, which are too short for a block. There must be at least
// as many rows as a vector has lanes.
template <int kLength>
HWY_NOINLINE void split_rows(const float* from, int rows, float* to, int64_t to_stride) {
  using V = Vec<float>;
  for (int next = 0; next < rows; next += V::kLanes) {
    const ptrdiff_t row = std::min(next, rows - V::kLanes);
    std::array<V, 3> lines = {};
    if constexpr (kLength == 2) {
      hn::LoadInterleaved2(V::Tag(), from + 2 * row, lines[0].raw, lines[1].raw);
    } else {
      hn::LoadInterleaved3(V::Tag(), from + 3 * row, lines[0].raw, lines[1].raw, lines[2].raw);
    }
    for (int i = 0; i < kLength; ++i) lines[i].store(to + i * to_stride + row);
  }
}

template <int kLength>
HWY_NOINLINE void join_rows(const float* from, int64_t from_stride, int rows, float* to) {
  using V = Vec<float>;
  for (int next = 0; next < rows; next += V::kLanes) {
    const ptrdiff_t row = std::min(next, rows - V::kLanes);
    const auto line = [&](int i) OAR_LAMBDA { return V::load(from + i * from_stride + row).raw; };
    if constexpr (kLength == 2) {
      hn::StoreInterleaved2(line(0), line(1), V::Tag(), to + 2 * row);
    } else {
      hn::StoreInterleaved3(line(0), line(1), line(2), V::Tag(), to + 3 * row);
    }
  }
}

}  // namespace transpose_detail
#endif

// to[j][i] = from[i][j]. Returns false, having done nothing, where vectors cannot help.
template <class T>
bool transpose([[maybe_unused]] const T* from, [[maybe_unused]] int64_t from_stride,
               [[maybe_unused]] int rows, [[maybe_unused]] int columns, [[maybe_unused]] T* to,
               [[maybe_unused]] int64_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  using transpose_detail::join_rows, transpose_detail::split_rows;
  constexpr int kLanes = Vec<T>::kLanes;
  if constexpr (std::is_same_v<T, float>) {
    if ((columns == 2 || columns == 3) && from_stride == columns && rows >= kLanes) {
      (columns == 2 ? split_rows<2> : split_rows<3>)(from, rows, to, to_stride);
      return true;
    }
    if ((rows == 2 || rows == 3) && to_stride == rows && columns >= kLanes) {
      (rows == 2 ? join_rows<2> : join_rows<3>)(from, from_stride, columns, to);
      return true;
    }
  }
  if (std::min(rows, columns) < kPiece<T>) return false;
  transpose_detail::transpose_with<kLanes>(from, from_stride, rows, columns, to, to_stride);
  return true;
#endif
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
