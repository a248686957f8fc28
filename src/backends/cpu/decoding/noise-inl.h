// The Gumbel noise of `sample`, a vector of classes at a time.
#if defined(OAR_CPU_DECODING_NOISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_DECODING_NOISE_INL_H_
#undef OAR_CPU_DECODING_NOISE_INL_H_
#else
#define OAR_CPU_DECODING_NOISE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/simd/vec-inl.h"
#include "formulas/decoding/seeds.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/decoding/gumbel.inc"

using decoding::seed_of_row;

// A 32-bit word for each lane of a Vec<T>.
template <class T>
struct Words {
  using Tag = hn::Rebind<uint32_t, typename Vec<T>::Tag>;

  OAR_FORMULA Words(hn::Vec<Tag> lanes) : raw(lanes) {}  // NOLINT(google-explicit-constructor)
  OAR_FORMULA explicit Words(uint32_t word) : raw(hn::Set(Tag(), word)) {}

  friend OAR_FORMULA Words operator+(Words a, Words b) { return hn::Add(a.raw, b.raw); }
  friend OAR_FORMULA Words operator^(Words a, Words b) { return hn::Xor(a.raw, b.raw); }

  hn::Vec<Tag> raw;
};

template <int kCount, class T>
OAR_FORMULA Words<T> rotate_left(Words<T> words) {
  return hn::RotateRight<32 - kCount>(words.raw);
}

// random_bits() for the classes from `first` on, which is a multiple of the number of lanes.
template <class T>
OAR_FORMULA Pair<Words<T>> random_words(uint64_t key, int64_t first) {
  const Words<T> lanes = hn::Iota(typename Words<T>::Tag(), 0);
  return threefry(key, Words<T>(static_cast<uint32_t>(first)) + lanes,
                  Words<T>(static_cast<uint32_t>(first >> 32)));
}

// An upper bound on the noise that takes no logarithm, and is within 0.07 of it where it is large.
// The noise is at most -log(u), and a float's bits, read as an integer, bound its log2 from below.
template <class T>
OAR_FORMULA Vec<T> noise_ceiling(uint64_t key, int64_t first) {
  const hn::Rebind<int32_t, typename Vec<T>::Tag> integers;
  const hn::Rebind<float, typename Vec<T>::Tag> floats;
  const auto high = hn::BitCast(integers, hn::ShiftRight<1>(random_words<T>(key, first).first.raw));
  const auto bits = hn::BitCast(integers, hn::ConvertTo(floats, high));  // of u * 2^31
  Vec<T> number;
  if constexpr (std::is_same_v<T, double>) {
    number = hn::PromoteTo(typename Vec<T>::Tag(), bits);
  } else {
    number = hn::ConvertTo(floats, bits);
  }
  constexpr double kRoundingSlack = 0x1p-10;
  return mul_add(number, Vec<T>(-kLn2 * 0x1p-23), Vec<T>((127 + 31) * kLn2 + kRoundingSlack));
}

// The uniform number that the top 52 of 64 random bits stand for, rounded to float32.
OAR_FORMULA Vec<float> uniform_of(Words<float> high, Words<float> low) {
  const auto as_float = [](auto word) OAR_LAMBDA -> Vec<float> {
    return hn::ConvertTo(Vec<float>::Tag(), hn::BitCast(hn::ScalableTag<int32_t>(), word));
  };
  const auto rest =
      hn::Or(hn::ShiftRight<6>(hn::ShiftLeft<26>(high.raw)), hn::ShiftRight<12>(low.raw));
  return as_float(hn::ShiftRight<6>(high.raw)) * 0x1p-26 + (as_float(rest) + 0.5) * 0x1p-52;
}

// Writes the noise of `count` classes of one row, from class `first` on, to within kNoiseError.
//
// `sample` itself compares (logit - maximum) / temperature + noise with every step in float64, the
// noise included. So beyond kNoiseError, its score is off by under 2^-50 of those two terms' sizes.
HWY_MAYBE_UNUSED inline void write_gumbel_noise(int64_t seed, int64_t row, int64_t first,
                                                int64_t count, float* to) {
  constexpr int kLanes = Vec<float>::kLanes;
  const uint64_t key = decoding::key_of_row(seed, row);
  const int64_t end = first + count;
  for (int64_t start = first - first % kLanes; start < end; start += kLanes) {
    const auto [high, low] = random_words<float>(key, start);
    const Words<float> ones(~0U);
    const Vec<float> noise =
        approximate_noise(uniform_of(high, low), uniform_of(high ^ ones, low ^ ones));
    if (start >= first && start + kLanes <= end) {
      noise.store(to + (start - first));
      continue;
    }
    std::array<float, kLanes> lanes;
    noise.store(lanes.data());
    for (int64_t j = std::max(start, first); j < std::min(start + kLanes, end); ++j) {
      to[j - first] = lanes[j - start];
    }
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
