// Copies a grid of elements between any two layouts, without converting them.
#if defined(OAR_CPU_SIMD_COPY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SIMD_COPY_INL_H_
#undef OAR_CPU_SIMD_COPY_INL_H_
#else
#define OAR_CPU_SIMD_COPY_INL_H_
#endif

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T>
struct Lines {
  T* data;
  int64_t line_stride;
  int64_t stride;

  T* line(int i) const { return data + i * line_stride; }
  Lines transposed() const { return {data, stride, line_stride}; }
};

namespace copy_detail {

// Copies dense lines, or with kRepeats fills each line with its source's first element. A line
// moves in the widest pieces that fit in it, of which the last overlaps the one before.
template <bool kRepeats, size_t kLanes, class T>
HWY_INLINE void copy_in_pieces(Lines<const T> from, int lines, int length, Lines<T> to) {
  const hn::CappedTag<T, kLanes> tag;
  if constexpr (kLanes > 1) {
    if (length < static_cast<int>(kLanes)) {
      return copy_in_pieces<kRepeats, kLanes / 2>(from, lines, length, to);
    }
  }
  const ptrdiff_t last = length - static_cast<ptrdiff_t>(kLanes);
  const auto for_each_line = [&](auto is_short) OAR_LAMBDA {
    for (int i = 0; i < lines; ++i) {
      const T* source = from.line(i);
      T* target = to.line(i);
      const auto head = kRepeats ? hn::Set(tag, *source) : hn::LoadU(tag, source);
      const auto piece = [&](ptrdiff_t at) OAR_LAMBDA {
        hn::StoreU(kRepeats ? head : hn::LoadU(tag, source + at), tag, target + at);
      };
      hn::StoreU(head, tag, target);
      if constexpr (!is_short) {
#pragma GCC unroll 2
        for (ptrdiff_t at = kLanes; at < last; at += kLanes) piece(at);
      }
      piece(last);
    }
  };
  if constexpr (kLanes == hn::MaxLanes(hn::ScalableTag<T>())) {
    if (last > static_cast<ptrdiff_t>(kLanes)) return for_each_line(std::false_type());
  }
  for_each_line(std::true_type());
}

// Gathers every second element of each line. Returns false, having done nothing, for short lines.
template <class T>
HWY_INLINE bool copy_evens([[maybe_unused]] Lines<const T> from, [[maybe_unused]] int lines,
                           [[maybe_unused]] int length, [[maybe_unused]] Lines<T> to) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  const hn::ScalableTag<T> tag;
  constexpr ptrdiff_t kLanes = hn::MaxLanes(tag);
  if (length <= kLanes) return false;
  for (int i = 0; i < lines; ++i) {
    const T* source = from.line(i);
    T* target = to.line(i);
    const ptrdiff_t last = length - kLanes;
    for (ptrdiff_t at = 0; at < last; at += kLanes) {
      const T* pair = source + 2 * at;
      const auto evens = hn::ConcatEven(tag, hn::LoadU(tag, pair + kLanes), hn::LoadU(tag, pair));
      hn::StoreU(evens, tag, target + at);
    }
    // This starts an element early, since the tensor's memory may end with the line's last element.
    const T* pair = source + 2 * last - 1;
    const auto odds = hn::ConcatOdd(tag, hn::LoadU(tag, pair + kLanes), hn::LoadU(tag, pair));
    hn::StoreU(odds, tag, target + last);
  }
  return true;
#endif
}

}  // namespace copy_detail

template <class T>
HWY_NOINLINE void copy_lines(Lines<const T> from, int lines, int length, Lines<T> to) {
  if (length == 0) return;
  // The other types are labels and masks, which are rarely the bulk of a call's data.
  if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, uint16_t>) {
    using copy_detail::copy_in_pieces;
    constexpr size_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
    if (to.stride == 1 && length > 1) {
      if (from.stride == 1) return copy_in_pieces<false, kLanes>(from, lines, length, to);
      if (from.stride == 0) return copy_in_pieces<true, kLanes>(from, lines, length, to);
      if (from.stride == 2 && from.line_stride != 1 &&
          copy_detail::copy_evens(from, lines, length, to))
        return;
    }
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (from.line_stride == 1 && to.stride == 1 &&
        transpose(from.data, from.stride, length, lines, to.data, to.line_stride))
      return;
    if (from.stride == 1 && to.line_stride == 1 &&
        transpose(from.data, from.line_stride, lines, length, to.data, to.stride))
      return;
  }
  // The inner loop runs along the dimension with the smaller stride. If either dimension is very
  // short, it runs along the longer one instead, to save loop overhead.
  const bool lines_closer = std::max(std::abs(from.line_stride), std::abs(to.line_stride)) <
                            std::max(std::abs(from.stride), std::abs(to.stride));
  if (std::min(lines, length) < 8 ? lines > length : lines_closer) {
    std::swap(lines, length);
    from = from.transposed();
    to = to.transposed();
  }
  for (int i = 0; i < lines; ++i) {
    const T* source = from.line(i);
    T* target = to.line(i);
#pragma GCC unroll 4
    for (int j = 0; j < length; ++j) target[j * to.stride] = source[j * from.stride];
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
