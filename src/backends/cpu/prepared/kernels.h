// The vector code under a prepared head, for one instruction set. screen.cc explains the maths.
// Every function runs on the calling thread.
#pragma once

#include <array>
#include <span>

#include "backends/cpu/matmul/kernels.h"
#include "backends/cpu/prepared/layer.h"

namespace oar::cpu::prepared {

// Codes are packed for this many columns at a time, and the width is padded to a multiple of it.
inline constexpr int kGroupColumns = 16;

// A row, or a hidden state, that is longer than this is not screened. Below it, no sum overflows.
inline constexpr double kLongestVector = 0x1p40;
// The smallest step between codes, which keeps its inverse and its multiples normal numbers.
inline constexpr double kSmallestStep = 0x1p-70;

// The rounded copy of a weight. A *block* is as many rows as a vector has lanes. Its words lie
// group by group, with one row in each lane, so a block's dot products need no sum across lanes.
// The arrays are padded to whole blocks.
struct RoundedRows {
  int bits;  // 6 or 8
  int64_t groups;
  uint32_t* words;
  float* step;    // of the row's codes
  float* offset;  // the row's product with the mean hidden state
  float* error;   // the length of what rounding took from the row; NaN if it is not screened
  float* size;    // at least the length of the row, and of its rounded form

  int words_per_group() const { return bits / 2; }
};

// One number for each column, padded with zeros to whole groups.
struct Columns {
  const float* mean_row;
  const float* gain;
  const float* mean_input;
};

// A rounded hidden state. A row's bound is
//   offset + base + step * row's step * (the codes' dot product) + error * per_error + size *
//   per_size.
struct Query {
  const int16_t* codes;  // padded with zeros to whole groups
  int32_t code_sum;
  float step;
  float base;
  float per_error;
  float per_size;
  float* bounds;  // where the rows' bounds go
};

struct Kernels {
  int lanes;
  const matmul::Kernels& (*matmul)();

  // Both work on the blocks from `first` to `end`.
  void (*round_rows)(const MatrixView& weight, const Columns&, const RoundedRows&, int64_t first,
                     int64_t end);
  void (*bound_rows)(const RoundedRows&, std::span<const Query>, int64_t classes, int64_t first,
                     int64_t end);

  // Turns one dense row of float32 or float64 products into logits, in place. `bias` is as long.
  void (*finish)(const Layer&, const MatrixView& bias, const MatrixView& products);

  // The first index from `first` on whose value is not below `least`, or else `end`. NaN is not
  // below anything.
  int64_t (*first_not_below)(const float* values, int64_t first, int64_t end, float least);

  // The noise that `sample` adds to a range of one row's classes, to within 2^-15.
  void (*write_noise)(int64_t seed, int64_t row, int64_t first, int64_t count, float* to);
};

// For each of kTargets; null where that one is not built.
extern const std::array<const Kernels& (*)(), kTargets.size()> kKernels;

}  // namespace oar::cpu::prepared
