// The estimates of `sample`'s noise hold, in the baseline's vectors. A kernel that trusted a wrong
// one would drop the winner only once in very many draws, which no test of frequencies would see.
#include <gtest/gtest.h>

#include "backends/cpu/decoding/noise-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

float first_lane(Vec<float> x) { return hn::GetLane(x.raw); }

TEST(GumbelNoise, TheGeneratorIsThreefry) {
  // Two of the known answers that its authors publish for 2 x 32 bits and 13 rounds.
  const auto bits = [](uint64_t key, uint32_t counter) {
    const Pair<uint32_t> words = threefry(key, counter, counter);
    return std::pair(words.first, words.second);
  };
  EXPECT_EQ(bits(0, 0), std::pair(0x9d1c5ec6U, 0x8bd50731U));
  EXPECT_EQ(bits(UINT64_MAX, UINT32_MAX), std::pair(0xfd36d048U, 0x2d17272cU));
}

TEST(GumbelNoise, ARangeOfClassesIsWrittenWithinItsErrorAndUnderItsCeiling) {
  constexpr int kCount = 20001;
  constexpr int kLanes = Vec<float>::kLanes;
  const uint64_t key = decoding::key_of_row(-7, 3);
  for (const int64_t first : {int64_t{0}, int64_t{5}, (int64_t{1} << 32) - 1003}) {
    std::vector<float> noise(kCount + 2, 99);
    write_gumbel_noise(-7, 3, first, kCount, &noise[1]);
    EXPECT_EQ(noise.front(), 99);
    EXPECT_EQ(noise.back(), 99);
    for (int64_t j = first; j < first + kCount; ++j) {
      const double exact = gumbel_noise(key, j);
      ASSERT_NEAR(noise[1 + j - first], exact, kNoiseError / 2) << j;
      if (j % kLanes == 0) {
        ASSERT_GT(first_lane(noise_ceiling<float>(key, j)), exact) << j;
      }
    }
  }
}

TEST(GumbelNoise, BothTailsKeepTheirPrecision) {
  for (int shift = 0; shift < 64; ++shift) {
    for (const uint64_t pattern : {uint64_t{0x9E3779B97F4A7C15}, UINT64_MAX}) {
      const uint64_t bits = pattern >> shift;
      const Words<float> high(static_cast<uint32_t>(bits >> 32));
      const Words<float> low(static_cast<uint32_t>(bits));
      const Words<float> ones(~0U);
      const Vec<float> u = uniform_of(high, low);
      const Vec<float> complement = uniform_of(high ^ ones, low ^ ones);
      const double exact = (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
      const double large = -std::log(-std::log1p(-exact));
      const double small = -std::log(-std::log(exact));
      EXPECT_NEAR(first_lane(approximate_noise(u, complement)), large, kNoiseError / 2);
      EXPECT_NEAR(first_lane(approximate_noise(complement, u)), small, kNoiseError / 2);
      EXPECT_LT(large, kMostNoise);
      EXPECT_GT(small, kLeastNoise);
    }
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
