// Transposes floats. Row ops use it on short rows, to put a different row in each vector lane.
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

#include "backends/cpu/simd/vec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace transpose_detail {

template <class Tag>
using Block = std::array<hn::Vec<Tag>, 4>;

// Transposes 4 x 4 within each 128 bits.
template <class Tag>
HWY_INLINE Block<Tag> shuffle(Tag tag, const Block<Tag>& in) {
  const auto low_even = hn::InterleaveLower(tag, in[0], in[2]);
  const auto low_odd = hn::InterleaveLower(tag, in[1], in[3]);
  const auto high_even = hn::InterleaveUpper(tag, in[0], in[2]);
  const auto high_odd = hn::InterleaveUpper(tag, in[1], in[3]);
  return {hn::InterleaveLower(tag, low_even, low_odd), hn::InterleaveUpper(tag, low_even, low_odd),
          hn::InterleaveLower(tag, high_even, high_odd),
          hn::InterleaveUpper(tag, high_even, high_odd)};
}

// A block is 4 x 4, 8 x 4 or 4 x 8. Along a side of 8, the two halves of a vector hold lines i and
// i + 4, so that two 4 x 4 blocks are transposed at once.
template <int kRows, int kColumns>
HWY_INLINE void transpose_block(const float* from, int64_t from_stride, float* to,
                                int64_t to_stride) {
  using Tag = hn::CappedTag<float, std::max(kRows, kColumns)>;
  const auto load = [&](int i) OAR_LAMBDA {
    if constexpr (kRows == 4) {
      return hn::LoadU(Tag(), from + i * from_stride);
    } else {
      const hn::Half<Tag> half;
      return hn::Combine(Tag(), hn::LoadU(half, from + (i + 4) * from_stride),
                         hn::LoadU(half, from + i * from_stride));
    }
  };
  const Block<Tag> block = shuffle(Tag(), {load(0), load(1), load(2), load(3)});
#pragma GCC unroll 4
  for (int j = 0; j < 4; ++j) {
    if constexpr (kColumns == 4) {
      hn::StoreU(block[j], Tag(), to + j * to_stride);
    } else {
      const hn::Half<Tag> half;
      hn::StoreU(hn::LowerHalf(half, block[j]), half, to + j * to_stride);
      hn::StoreU(hn::UpperHalf(half, block[j]), half, to + (j + 4) * to_stride);
    }
  }
}

// If a size is not a multiple of the block's, the last block overlaps the one before it. The inner
// loop runs along the block's long side.
template <int kRows, int kColumns>
HWY_NOINLINE void transpose_in_blocks(const float* from, int64_t from_stride, int rows, int columns,
                                      float* to, int64_t to_stride) {
  const auto block_at = [&](ptrdiff_t i, ptrdiff_t j) OAR_LAMBDA {
    transpose_block<kRows, kColumns>(from + i * from_stride + j, from_stride,
                                     to + j * to_stride + i, to_stride);
  };
  constexpr bool kTall = kRows >= kColumns;
  constexpr int kLong = std::max(kRows, kColumns);
  const int last_inner = (kTall ? rows : columns) - kLong;
  const int last_outer = (kTall ? columns : rows) - 4;
  for (int next = 0; next < last_outer + 4; next += 4) {
    const int outer = std::min(next, last_outer);
    for (ptrdiff_t inner = 0; inner < last_inner; inner += kLong) {
      kTall ? block_at(inner, outer) : block_at(outer, inner);
    }
    kTall ? block_at(last_inner, outer) : block_at(outer, last_inner);
  }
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
inline bool transpose([[maybe_unused]] const float* from, [[maybe_unused]] int64_t from_stride,
                      [[maybe_unused]] int rows, [[maybe_unused]] int columns,
                      [[maybe_unused]] float* to, [[maybe_unused]] int64_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  using transpose_detail::join_rows, transpose_detail::split_rows;
  using transpose_detail::transpose_in_blocks;
  constexpr int kWide = std::min(Vec<float>::kLanes, 8);
  if ((columns == 2 || columns == 3) && from_stride == columns && rows >= Vec<float>::kLanes) {
    (columns == 2 ? split_rows<2> : split_rows<3>)(from, rows, to, to_stride);
    return true;
  }
  if ((rows == 2 || rows == 3) && to_stride == rows && columns >= Vec<float>::kLanes) {
    (rows == 2 ? join_rows<2> : join_rows<3>)(from, from_stride, columns, to);
    return true;
  }
  if (rows < 4 || columns < 4) return false;
  if (std::max(rows, columns) < kWide) {
    transpose_in_blocks<4, 4>(from, from_stride, rows, columns, to, to_stride);
  } else if (rows >= columns) {
    transpose_in_blocks<kWide, 4>(from, from_stride, rows, columns, to, to_stride);
  } else {
    transpose_in_blocks<4, kWide>(from, from_stride, rows, columns, to, to_stride);
  }
  return true;
#endif
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
