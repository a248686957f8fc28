// The few numbers that the head keeps for each token of a chunk. They are doubles whatever the
// compute type, because they are touched once for many logits.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

namespace oar::cpu::head {

// A weight of 0 beats an infinity.
inline double times(double weight, double value) {
  return weight == 0 && std::isinf(value) ? 0 : weight * value;
}

// What a token's logits z have shown so far, as its classes pass by. No sum has negative terms, so
// nothing cancels.
struct Summary {
  double max = -std::numeric_limits<double>::infinity();
  int64_t argmax = -1;
  // Together the sum of exp(z - max). Apart, a confident token's tiny loss is not rounded away.
  double maxima = 0;
  double others = 0;
  double gaps = 0;  // the sum of exp(z - max) (max - z)

  // Restates the sums for a larger maximum. Returns the factor by which exp(z - max) shrinks.
  double raise_max(double larger) {
    const double rise = larger - max;
    const double shrink = std::exp(-rise);
    const double total = maxima + others;
    gaps = shrink * gaps + times(shrink * total, rise);
    others = shrink * total;
    maxima = 0;
    max = larger;
    return shrink;
  }

  double total() const { return maxima + others; }
  // NaN for a token that has no probabilities.
  double log_sum() const {
    return std::isinf(max) ? std::numeric_limits<double>::quiet_NaN()
                           : std::log1p(others + (maxima - 1));
  }
  double entropy() const { return gaps / total() + log_sum(); }
};

// A target that gives every class a target weight: label smoothing, or a teacher's exp(z - max).
struct DenseTarget {
  double target_weights = 0;  // their sum
  double gaps = 0;            // the sum of target weight (max - z), for the student's z
};

// A class that the target names: a label, or one of a teacher's top k.
struct Pick {
  int64_t index;
  double target_weight;
  double logit = 0;  // measuring fills it
};

// What turns logits into log-probabilities. Both are numbers of the compute type.
struct Normaliser {
  double max = 0;
  double log_sum = 0;

  double log_p(double logit) const { return (logit - max) - log_sum; }
};

// Every objective's gradient for a logit z has the form
//   upstream (p * the sum of all target weights - z's target weight) + p (extra + extra_log log p).
struct Slope {
  double upstream = 0;
  double picked_weights = 0;  // their sum
  double dense_weights = 0;   // their sum, with a teacher's taken as probabilities
  double extra = 0;
  double extra_log = 0;

  double of_p() const { return upstream * (picked_weights + dense_weights) + extra; }
};

// For the sampled backward pass.
struct TokenSampling {
  uint64_t key = 0;
  double floor = 0;  // a smaller gradient of a logit is either dropped or raised to this
};

struct Token {
  int64_t position;       // in the batch
  std::span<Pick> picks;  // by rising index, each class once
  Summary student = {};
  Summary teacher = {};
  DenseTarget dense = {};
  Normaliser normaliser = {};
  Normaliser teacher_normaliser = {};
  Slope slope = {};
  TokenSampling sampling = {};
  double loss = 0;

  std::span<Pick> picks_among(int64_t first_class, int64_t classes) const {
    const auto from = [this](int64_t index) {
      return std::ranges::lower_bound(picks, index, {}, &Pick::index);
    };
    return {from(first_class), from(first_class + classes)};
  }
};

}  // namespace oar::cpu::head
