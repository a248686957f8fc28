// A block takes a few passes over its row. The method is in formulas/decoding/gumbel.inc.
#include <oarlock/decoding_options.h>

#include <limits>

#include "backends/cuda/decoding/selection.cuh"
#include "backends/cuda/ops/families.h"
#include "formulas/decoding/seeds.h"
#include "ops/decoding.h"

namespace oar::cuda {
namespace {

#include "formulas/decoding/gumbel.inc"

using decoding::Sample;

struct Contender {
  double score;
  int64_t index;
};

// Sums of probabilities, relative to the likeliest class's.
struct Masses {
  double ahead;
  double others;

  friend OAR_DEVICE Masses operator+(Masses a, Masses b) {
    return {a.ahead + b.ahead, a.others + b.others};
  }
};

struct Shared {
  Histogram histogram;
  Packet scratch[kMostDecodingThreads / kWarpSize];  // for reductions
};

// The uniform number that the top 52 of 64 random bits stand for, rounded to float32.
OAR_DEVICE Real<float> uniform_of(uint32_t high, uint32_t low) {
  return static_cast<float>(high) * 0x1p-32F + (static_cast<float>(low >> 12) + 0.5F) * 0x1p-52F;
}

// Every thread of the block calls each function, and gets the same result.
template <class T>
struct RowSampler {
  StridedRow logits;
  int classes;
  Shared& shared;

  template <class Visit>
  OAR_DEVICE void for_own_classes(Visit visit) const {
    for (int j = static_cast<int>(threadIdx.x); j < classes; j += static_cast<int>(blockDim.x)) {
      visit(j, logits.load<T>(j));
    }
  }

  // The first class that has NaN, or else the first with the largest logit.
  OAR_DEVICE int find_peak() const {
    const auto first_of = [](Entry<T> a, Entry<T> b) { return a.precedes(b) ? a : b; };
    Entry<T> peak = {0, 0};
    for_own_classes([&](int j, T x) {
      peak = first_of(peak, {key_of(x), static_cast<Key<T>>(j)});
    });
    return static_cast<int>(block_reduce(peak, first_of, shared.scratch).index);
  }

  // The class with the highest score among those that rank ahead of `cutoff`.
  OAR_DEVICE Rank<T> find_winner(const Tempering<T>& tempering, uint64_t key,
                                 Rank<T> cutoff) const {
    // Estimates that differ by more than this are in the same order as the scores.
    constexpr float kClear = 8 * kNoiseError;
    const auto score_of = [&](int j) {
      return tempering.exact(logits.load<T>(j)) + gumbel_noise(key, j);
    };
    int best = -1;
    float best_estimate = kLeastNoise - 2 * kMostNoise;
    for_own_classes([&](int j, T x) {
      if (!cutoff.is_behind(x, j)) return;
      const auto [high, low] = random_bits(key, j);
      const float estimate = static_cast<float>(tempering.approximate(Real<T>(x)).raw) +
                             approximate_noise(uniform_of(high, low), uniform_of(~high, ~low)).raw;
      if (estimate < best_estimate - kClear) return;
      if (estimate < best_estimate + kClear && score_of(j) <= score_of(best)) return;
      best = j;
      best_estimate = estimate;
    });
    const auto better = [](Contender a, Contender b) {
      return a.score > b.score || (a.score == b.score && a.index < b.index) ? a : b;
    };
    const Contender own = {best < 0 ? -kInfinity : score_of(best), best};
    const auto winner = static_cast<int>(block_reduce(own, better, shared.scratch).index);
    return {logits.load<T>(winner), winner};
  }

  // Of the classes from `floor` up. Each term has a fixed place in the sums, so the result does not
  // depend on the logits below the floor.
  OAR_DEVICE Masses add_masses(const Tempering<T>& tempering, T floor, Rank<T> pivot) const {
    Masses masses = {0, 0};
    for_own_classes([&](int j, T x) {
      if (x < floor) return;
      const double mass = exp_nonpositive(tempering.approximate(Real<T>(x))).raw;
      masses = masses + (pivot.is_behind(x, j) ? Masses{mass, 0} : Masses{0, mass});
    });
    return block_reduce(masses, Add(), shared.scratch);
  }

  OAR_DEVICE int64_t draw(const oar_sample_options& options, uint64_t key, T max) const {
    const Tempering<T> tempering(max, options.temperature);
    T kth = std::numeric_limits<T>::lowest();
    if (options.top_k > 0 && options.top_k < classes) {
      const auto k = static_cast<int>(options.top_k);
      kth = value_of_key<T>(cut_at_kth_largest<T>(logits, classes, k, shared.histogram).floor);
    }
    Rank<T> winner = {greater(kth, tempering.floor_for(options.min_p)), -1};
    // min_p comes after top_p, so the classes that it drops still count in the total.
    const T floor = greater(kth, tempering.floor_for(0));
    double total = 0;
    for (;;) {
      winner = find_winner(tempering, key, winner);
      if (options.top_p == 1) return winner.index;
      const Masses masses = add_masses(tempering, total == 0 ? floor : winner.logit, winner);
      if (total == 0) total = masses.ahead + masses.others;
      if (is_in_nucleus(masses.ahead, total, options.top_p)) return winner.index;
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kMostDecodingThreads)
    sample_rows(const __grid_constant__ StridedRows rows,
                const __grid_constant__ oar_sample_options options, const int64_t* added_seed,
                Faults faults) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int64_t seed = decoding::add_seeds(options.seed, added_seed != nullptr ? *added_seed : 0);
  for (int64_t number = blockIdx.x; number < rows.count; number += gridDim.x) {
    const StridedRow logits = rows.row(Sample::kLogits, number);
    const RowSampler<T> sampler = {logits, rows.classes, shared};
    const int peak = sampler.find_peak();
    const T max = logits.load<T>(peak);
    int64_t drawn = peak;
    if (!(max > -kInfinity)) {
      drawn = -1;
      if (threadIdx.x == 0) report_value(faults, Sample::kLogits, logits.offset(peak), max);
    } else if (options.temperature > 0) {
      drawn = sampler.draw(options, decoding::key_of_row(seed, number), max);
    }
    if (threadIdx.x == 0) {
      *reinterpret_cast<int64_t*>(rows.row(Sample::kIndices, number).element(0)) = drawn;
    }
  }
}

void sample(Call& call) {
  const StridedRows rows(call, Sample::kSeed);
  const auto* added_seed = reinterpret_cast<const int64_t*>(call.view(Sample::kSeed).data);
  const Grid grid = {lesser(rows.count, kMaxBlocks), rows.threads(), sizeof(Shared)};
  with_compute_type(call.dtype(), [&](auto type) {
    call.launch(sample_rows<decltype(type)>, grid, rows, call.options<oar_sample_options>(),
                added_seed, call.faults());
  });
}

}  // namespace

void add_sample(Kernels& kernels) { kernels.add("sample", OAR_LOOP_STRIDED, sample); }

}  // namespace oar::cuda
