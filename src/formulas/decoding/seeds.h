// How each row of `sample` gets the key of its own random numbers.
#pragma once

#include <cstdint>

namespace oar::decoding {

// The keys of a seed's rows are the outputs of SplitMix64, whose state advances by this step.
inline constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

// The seed for which row 0 gets the random numbers that `row` gets for `seed`.
constexpr int64_t seed_of_row(int64_t seed, int64_t row) {
  return static_cast<int64_t>(static_cast<uint64_t>(seed) + static_cast<uint64_t>(row) * kSeedStep);
}

// The op's seed is the sum of its option and its tensor, which may wrap around.
constexpr int64_t add_seeds(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

constexpr uint64_t key_of_row(int64_t seed, int64_t row) {
  uint64_t bits = static_cast<uint64_t>(seed_of_row(seed, row)) + kSeedStep;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

}  // namespace oar::decoding
