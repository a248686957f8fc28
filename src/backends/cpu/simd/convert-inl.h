// Converts dense runs between storage types and compute types.
#if defined(OAR_CPU_SIMD_CONVERT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SIMD_CONVERT_INL_H_
#undef OAR_CPU_SIMD_CONVERT_INL_H_
#else
#define OAR_CPU_SIMD_CONVERT_INL_H_
#endif

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "backends/cpu/simd/vec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using SignedWords = hn::RebindToSigned<Floats>;
using HalfWords = hn::Rebind<uint16_t, Floats>;

HWY_INLINE hn::Vec<SignedWords> word(int32_t value) { return hn::Set(SignedWords(), value); }

HWY_INLINE hn::Vec<SignedWords> load_half_words(const uint16_t* from) {
  return hn::PromoteTo(SignedWords(), hn::LoadU(HalfWords(), from));
}

HWY_INLINE void store_half_words(hn::Vec<SignedWords> words, uint16_t* to) {
  hn::StoreU(hn::DemoteTo(HalfWords(), words), HalfWords(), to);
}

// Rounds away the low kCount bits, to nearest even. It leaves garbage in those bits.
template <int kCount>
HWY_INLINE hn::Vec<Words> round_above(hn::Vec<Words> bits) {
  const auto odd = hn::And(hn::ShiftRight<kCount>(bits), hn::Set(Words(), 1));
  return hn::Add(hn::Add(bits, hn::Set(Words(), (1U << (kCount - 1)) - 1)), odd);
}

template <int kCount>
HWY_INLINE hn::Vec<SignedWords> round_off(hn::Vec<Words> bits) {
  return hn::BitCast(SignedWords(), hn::ShiftRight<kCount>(round_above<kCount>(bits)));
}

// We round to bfloat16 ourselves, because Highway before 1.2 truncates.
struct BFloat16 {
  uint16_t bits;

  static HWY_INLINE Vec<float> load(const uint16_t* from) {
    return hn::BitCast(Floats(), hn::ShiftLeft<16>(load_half_words(from)));
  }
  static HWY_INLINE void store(Vec<float> x, uint16_t* to) {
    store_half_words(round_off<16>(roundable(x)), to);
  }
#if HWY_TARGET != HWY_SCALAR
  // Two vectors of floats fill one of bfloat16, so storing them together halves the shuffles.
  static HWY_INLINE void store_pair(Vec<float> first, Vec<float> second, uint16_t* to) {
    const hn::ScalableTag<uint16_t> tag;
    const auto low = hn::BitCast(tag, round_above<16>(roundable(first)));
    const auto high = hn::BitCast(tag, round_above<16>(roundable(second)));
    hn::StoreU(hn::ConcatOdd(tag, high, low), tag, to);
  }
#endif

  // Replaces any NaN with the standard one. Rounding a NaN whose payload is all ones would carry
  // into the sign bit and make it a number.
  static HWY_INLINE hn::Vec<Words> roundable(Vec<float> x) {
    // NOLINTNEXTLINE(misc-redundant-expression)
    return hn::BitCast(Words(), select(x == x, x, Vec<float>(kNaN)).raw);
  }
};

// Uses Highway's conversions only where the processor has instructions for them, because its
// software versions lose infinities and NaN.
struct Float16 {
  uint16_t bits;

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == OAR_HWY_NEON
  using Halves = hn::Rebind<hwy::float16_t, Floats>;

  static HWY_INLINE Vec<float> load(const uint16_t* from) {
    return hn::PromoteTo(Floats(),
                         hn::LoadU(Halves(), reinterpret_cast<const hwy::float16_t*>(from)));
  }
  static HWY_INLINE void store(Vec<float> x, uint16_t* to) {
    hn::StoreU(hn::DemoteTo(Halves(), x.raw), Halves(), reinterpret_cast<hwy::float16_t*>(to));
  }
#else
  static HWY_INLINE Vec<float> load(const uint16_t* from) {
    const auto half = load_half_words(from);
    const Vec<float> moved = hn::BitCast(Floats(), hn::ShiftLeft<13>(hn::And(half, word(0x7FFF))));
    const Vec<float> finite = moved * 0x1p112;  // the difference of the exponent biases
    const Vec<float> magnitude =
        select(finite < 65536, finite, or_bits(moved, Vec<float>(kInfinity)));
    return with_sign_of(Vec<float>(hn::BitCast(Floats(), hn::ShiftLeft<16>(half))), magnitude);
  }
  static HWY_INLINE void store(Vec<float> x, uint16_t* to) {
    const Vec<float> magnitude = at_most(abs(x), Vec<float>(65536));
    const auto normal =
        hn::Sub(round_off<13>(hn::BitCast(Words(), magnitude.raw)), word(112 << 10));
    // In [0.5, 1), float32's spacing equals float16's smallest subnormal. So adding 0.5 rounds the
    // value, and leaves the subnormal's bits at the bottom of the word.
    const auto subnormal = hn::And(hn::BitCast(SignedWords(), (magnitude + 0.5).raw), word(0x7FF));
    const auto is_normal = hn::RebindMask(SignedWords(), (Vec<float>(0x1p-14) <= magnitude).raw);
    const auto is_number = hn::RebindMask(SignedWords(), (magnitude <= 65536).raw);
    const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(SignedWords(), x.raw)), word(0x8000));
    const auto number = hn::Or(sign, hn::IfThenElse(is_normal, normal, subnormal));
    store_half_words(hn::IfThenElse(is_number, number, word(0x7E00)), to);
  }
#endif
};

template <class Stored>
inline constexpr bool kIsNarrow = std::is_class_v<Stored>;

template <class Stored, class T>
HWY_INLINE void widen(const Stored* HWY_RESTRICT from, int count, T* HWY_RESTRICT to) {
  constexpr int kLanes = Vec<float>::kLanes;
  if constexpr (!kIsNarrow<Stored>) {
    for (int i = 0; i < count; ++i) to[i] = static_cast<T>(from[i]);
  } else if (std::is_same_v<T, float> && count >= kLanes) {
    const auto* bits = reinterpret_cast<const uint16_t*>(from);
    auto* floats = reinterpret_cast<float*>(to);
#pragma GCC unroll 4
    for (int i = 0; i < count - kLanes; i += kLanes) Stored::load(bits + i).store(floats + i);
    Stored::load(bits + count - kLanes).store(floats + count - kLanes);
  } else {
    for (int i = 0; i < count; i += kLanes) {
      const int part = std::min(kLanes, count - i);
      std::array<uint16_t, kLanes> bits = {};
      std::array<float, kLanes> floats = {};
      std::memcpy(bits.data(), from + i, part * sizeof(Stored));
      Stored::load(bits.data()).store(floats.data());
      std::copy_n(floats.data(), part, to + i);
    }
  }
}

// Truncates, and sets the last bit if anything was lost. Rounding this to 16 bits gives what
// rounding x directly would, where a float rounded to nearest could land on a tie.
HWY_INLINE float rounded_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  const uint32_t truncated = std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(x));
  return std::bit_cast<float>(truncated | static_cast<uint32_t>(nearest != x));
}

template <class T, class Stored>
HWY_INLINE void narrow(const T* HWY_RESTRICT from, int count, Stored* HWY_RESTRICT to) {
  constexpr int kLanes = Vec<float>::kLanes;
  if constexpr (!kIsNarrow<Stored>) {
    for (int i = 0; i < count; ++i) to[i] = static_cast<Stored>(from[i]);
  } else if constexpr (std::is_same_v<T, double>) {
    constexpr int kPiece = 256;
    std::array<float, kPiece> floats;
    for (int done = 0; done < count; done += kPiece) {
      const int part = std::min(kPiece, count - done);
      for (int i = 0; i < part; ++i) floats[i] = rounded_to_odd(from[done + i]);
      narrow(floats.data(), part, to + done);
    }
  } else if (count >= kLanes) {
    auto* bits = reinterpret_cast<uint16_t*>(to);
    ptrdiff_t i = 0;
    if constexpr (requires { &Stored::store_pair; }) {
#pragma GCC unroll 2
      for (; i < count - 2 * kLanes; i += 2 * kLanes) {
        Stored::store_pair(Vec<float>::load(from + i), Vec<float>::load(from + i + kLanes),
                           bits + i);
      }
    }
#pragma GCC unroll 4
    for (; i < count - kLanes; i += kLanes) Stored::store(Vec<float>::load(from + i), bits + i);
    Stored::store(Vec<float>::load(from + count - kLanes), bits + count - kLanes);
  } else {
    std::array<float, kLanes> floats = {};
    std::array<uint16_t, kLanes> bits = {};
    std::copy_n(from, count, floats.data());
    Stored::store(Vec<float>::load(floats.data()), bits.data());
    std::memcpy(to, bits.data(), count * sizeof(Stored));
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
