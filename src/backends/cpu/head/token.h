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

// A class that the target names: a label, or one of a teacher's top k.
struct Pick {
  int64_t index;
  double target_weight;
  double logit = 0;  // measuring fills it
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
  // These hold numbers of the compute type.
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
