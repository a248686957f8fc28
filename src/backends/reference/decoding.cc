#include "backends/reference/decoding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backends/reference/families.h"
#include "ops/decoding.h"

namespace oar::reference {
namespace {

using decoding::Sample;
using decoding::TopK;

// The classes from the largest value to the smallest, with NaN first. Equal ones stay in order.
std::vector<int64_t> descending(const Row& x, std::vector<int64_t> classes) {
  std::ranges::stable_sort(classes, [&](int64_t a, int64_t b) {
    return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b]));
  });
  return classes;
}

std::vector<int64_t> all_classes(const Row& x) {
  std::vector<int64_t> classes(x.size());
  std::iota(classes.begin(), classes.end(), 0);
  return classes;
}

void top_k(const Call& call) {
  const int64_t k = call.arguments().options<oar_top_k_options>().k;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row x = call.get_row(TopK::kX, row);
    const std::vector<int64_t> order = descending(x, all_classes(x));
    Row values;
    for (int64_t j = 0; j < k; ++j) values.push_back(x[order[j]]);
    call.set_row(TopK::kValues, row, values);
    call.set_row(TopK::kIndices, row, Row(order.begin(), order.begin() + k));
  }
}

// The output of SplitMix64 that has this number, from 0.
uint64_t split_mix(uint64_t seed, uint64_t number) {
  uint64_t bits = seed + (number + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Threefry-2x32 with 13 rounds. Word 0 is the low half of the key and of the counter, and the high
// half of the result.
uint64_t threefry(uint64_t key, uint64_t counter) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  std::array<uint32_t, 3> keys = {static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32)};
  keys[2] = keys[0] ^ keys[1] ^ 0x1BD11BDA;
  uint32_t a = static_cast<uint32_t>(counter) + keys[0];
  uint32_t b = static_cast<uint32_t>(counter >> 32) + keys[1];
  for (uint32_t round = 1; round <= 13; ++round) {
    a += b;
    b = std::rotl(b, kRotations[(round - 1) % 8]) ^ a;
    if (round % 4 != 0) continue;
    a += keys[round / 4 % 3];
    b += keys[(round / 4 + 1) % 3] + round / 4;
  }
  return uint64_t{a} << 32 | b;
}

Real gumbel_noise(uint64_t key, int64_t index) {
  const Real uniform = std::ldexp(static_cast<Real>(threefry(key, index) >> 12) + 0.5, -52);
  return -std::log(-std::log1p(-uniform));
}

}  // namespace

int64_t sampled_class(const Call& call, int64_t row, const oar_sample_options& options) {
  const Row x = call.get_row(Sample::kLogits, row);
  const auto top = std::ranges::max_element(x);
  if (options.temperature == 0) return top - x.begin();
  // The log of a class's probability over the likeliest one's. Logits of +inf are equal.
  const auto log_ratio = [&](int64_t j) {
    return x[j] == *top ? 0 : (x[j] - *top) / options.temperature;
  };

  std::vector<int64_t> kept = all_classes(x);
  std::ranges::reverse(kept);  // top_p drops the lowest of equal classes first
  kept = descending(x, kept);
  if (options.top_k != 0 && options.top_k < std::ssize(x)) {
    const Real threshold = x[kept[options.top_k - 1]];
    std::erase_if(kept, [&](int64_t j) { return x[j] < threshold; });
  }
  if (options.top_p < 1) {
    Real total = 0;
    for (const int64_t j : kept) total += std::exp(log_ratio(j));
    const double wanted = options.top_p * static_cast<double>(total);
    size_t count = 1;
    for (Real mass = 1; count < kept.size() && mass < wanted; ++count) {
      mass += std::exp(log_ratio(kept[count]));
    }
    kept.resize(count);
  }
  const Real least = std::log(Real{options.min_p});
  std::erase_if(kept, [&](int64_t j) { return log_ratio(j) < least; });

  const uint64_t added = call.has(Sample::kSeed) ? call.label(Sample::kSeed, 0) : 0;
  const uint64_t key = split_mix(options.seed + added, row);
  int64_t winner = -1;
  Real best = -kInfinity;
  for (const int64_t j : kept) {
    const Real score = log_ratio(j) + gumbel_noise(key, j);
    if (score < best || (score == best && j > winner)) continue;
    best = score;
    winner = j;
  }
  return winner;
}

void define_decoding(Definitions& ops) {
  ops["top_k"] = top_k;
  ops["sample"] = [](const Call& call) {
    const auto options = call.arguments().options<oar_sample_options>();
    for (int64_t row = 0; row < call.rows(); ++row) {
      call.set(Sample::kIndices, row, sampled_class(call, row, options));
    }
  };
}

}  // namespace oar::reference
