// The few numbers that the head keeps for each token of a chunk. They are doubles whatever the
// compute type, because they are touched once for many logits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "backends/cpu/rows/scalar.h"

namespace oar::cpu::head {

using Stats = scalar::SoftmaxStats<double>;
using Normaliser = scalar::Normaliser<double>;
using Slope = scalar::Slope<double>;
using Comparison = scalar::Comparison<double>;

// A class that the target names: a label, a candidate, or one of a support or a teacher's top k.
struct Pick {
  int64_t index;
  double target_weight;
  double logit = 0;         // measuring fills it
  double gradient = 0;      // of that logit, under Reading::whole_picks
  bool in_support = false;  // the given one, or the teacher's
};

// For the sampled backward pass.
struct TokenSampling {
  uint64_t key = 0;
  double floor = 0;  // a smaller gradient of a logit is either dropped or raised to this
};

struct Token {
  int64_t position;       // in the batch
  std::span<Pick> picks;  // by rising index, each class once
  // Of the classes measured so far. The student's target leaves out the picks.
  Stats student = {};
  Stats teacher = {};
  Normaliser normaliser = {};  // holds numbers of the compute type
  Slope slope = {};
  TokenSampling sampling = {};
  double loss = 0;
  // For token_statistics.
  scalar::FurtherStats<double> further = {};
  scalar::FurtherSlope<double> further_slope = {};
  // For a teacher that has a logit for every class.
  scalar::DivergenceSums<double> divergence = {};
  scalar::DivergenceSlope<double> divergence_slope = {};

  std::span<Pick> picks_among(int64_t first_class, int64_t classes) const {
    const auto from = [this](int64_t index) {
      return std::ranges::lower_bound(picks, index, {}, &Pick::index);
    };
    return {from(first_class), from(first_class + classes)};
  }
};

}  // namespace oar::cpu::head
