// Transposes small squares in registers. Shuffles are cheap only within 128 bits, so a vector is
// treated as a row of such pieces.
#if defined(OAR_CPU_SIMD_SQUARES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SIMD_SQUARES_INL_H_
#undef OAR_CPU_SIMD_SQUARES_INL_H_
#else
#define OAR_CPU_SIMD_SQUARES_INL_H_
#endif

#include <array>
#include <cstdint>

#include "backends/cpu/simd/vec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
// The elements in a piece.
template <class T>
inline constexpr int kPiece = 16 / sizeof(T);

// The vectors' first pieces form a square, and so do their second pieces, and so on.
// Initialise one with `= {}`, or GCC on Arm compiles its constructor for another target.
template <class Tag>
using Squares = std::array<hn::Vec<Tag>, kPiece<hn::TFromD<Tag>>>;

template <class Tag>
HWY_INLINE Squares<Tag> transpose_squares(Tag tag, const Squares<Tag>& in) {
  if constexpr (kPiece<hn::TFromD<Tag>> == 2) {
    return {hn::InterleaveLower(tag, in[0], in[1]), hn::InterleaveUpper(tag, in[0], in[1])};
  } else {
    const auto low_even = hn::InterleaveLower(tag, in[0], in[2]);
    const auto low_odd = hn::InterleaveLower(tag, in[1], in[3]);
    const auto high_even = hn::InterleaveUpper(tag, in[0], in[2]);
    const auto high_odd = hn::InterleaveUpper(tag, in[1], in[3]);
    return {hn::InterleaveLower(tag, low_even, low_odd),
            hn::InterleaveUpper(tag, low_even, low_odd),
            hn::InterleaveLower(tag, high_even, high_odd),
            hn::InterleaveUpper(tag, high_even, high_odd)};
  }
}

// These move a vector's piece k from or to line k * kPiece. Lines are `stride` apart. The
// loads are of bytes, so `from` need not have the type or the alignment of a lane.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_pieces(Tag tag, const T* from, int64_t stride) {
  constexpr auto kLanes = static_cast<int>(hn::MaxLanes(Tag()));
  if constexpr (kLanes == kPiece<hn::TFromD<Tag>>) {
    const hn::Repartition<uint8_t, Tag> bytes;
    return hn::BitCast(tag, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_pieces(half, from + kLanes / 2 * stride, stride),
                       load_pieces(half, from, stride));
  }
}

template <class Tag, class T>
HWY_INLINE void store_pieces(hn::Vec<Tag> pieces, Tag tag, T* to, int64_t stride) {
  constexpr auto kLanes = static_cast<int>(hn::MaxLanes(Tag()));
  if constexpr (kLanes == kPiece<T>) {
    hn::StoreU(pieces, tag, to);
  } else {
    const hn::Half<Tag> half;
    store_pieces(hn::LowerHalf(half, pieces), half, to, stride);
    store_pieces(hn::UpperHalf(half, pieces), half, to + kLanes / 2 * stride, stride);
  }
}
#endif

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
