// The vector code under the head's algorithm, for one instruction set and one compute type.
#pragma once

#include <optional>
#include <span>

#include "backends/cpu/head/token.h"
#include "backends/cpu/matmul/kernels.h"

namespace oar::cpu::head {

// A teacher that has a logit for every class.
struct Teacher {
  double scale = 1;
  double softcap = 0;
  double beta = 0;
};

// How an objective wants its logits read.
struct Reading {
  double scale = 1;
  double softcap = 0;  // 0: none
  double spread = 0;   // each class's target weight under label smoothing, before its weight
  bool entropy = false;
  bool entropy_slope = false;  // the entropy has an upstream gradient
  bool argmax = false;
  double mean_weight = 0;  // 1 / classes, if the mean of the logits is wanted
  bool squares = false;    // the sum of p²
  // The objective works out each pick's whole gradient, from the logit that measuring found.
  bool whole_picks = false;
  std::optional<Teacher> teacher = {};

  // Saved statistics hold only the normalisers.
  bool needs_measuring() const { return entropy || squares || whole_picks; }
  double beta() const { return teacher ? teacher->beta : 0; }
  // Such a divergence needs the finished normalisers, and so a second sweep.
  bool compares() const { return beta() != 0; }
};

// A range of classes for one strip of tokens. Each matrix has a row for each class, and one that is
// absent has no columns.
struct Slab {
  int64_t first_class;
  MatrixView products;  // the logits before the bias, a column for each token
  MatrixView teacher_logits;
  MatrixView bias;
  MatrixView class_weights;
  MatrixView teacher_bias;
};

struct Engine {
  DType dtype;
  int64_t strip;  // columns
  int64_t lanes;  // a row of a strip is read in whole vectors, and must be defined that far

  // The matrix products of the same provider.
  const matmul::Kernels& (*matmul)();

  // The rest run on the calling thread.

  // Converts by way of `dtype`.
  void (*copy)(const MatrixView& from, const MatrixView& to);
  // Takes the slab into each token's statistics and picks.
  void (*measure)(const Reading&, const Slab&, std::span<Token>);
  // Takes the slab into each token's divergence, once every slab has been measured.
  void (*compare)(const Reading&, const Slab&, std::span<Token>);
  // Replaces the products with their gradient, from each token's normalisers and slope.
  void (*differentiate)(const Reading&, const Slab&, std::span<const Token>);
  // For each column of a float32 strip, the sum of its values less that of their roundings to
  // bfloat16. It writes whole vectors.
  void (*sum_rounding_errors)(const MatrixView& strip, float* sums);

  // For the sampled backward pass. A `strip` holds the logits' gradient for some classes, and
  // `sums` have dense rows of `dtype`. Terms are added in order, so tiling changes no bit.

  // Adds each row's sum to `class_sums`, then samples all but the tokens' labels, in place. What
  // that takes from each column's sum is added to the one row of `residuals`.
  void (*sample)(const MatrixView& strip, int64_t first_class, std::span<const Token>,
                 const MatrixView& class_sums, const MatrixView& residuals);
  // sums += strip token_rows, where those are dense too; and sums += strip^T class_rows.
  void (*add_by_class)(const MatrixView& strip, const MatrixView& token_rows,
                       const MatrixView& sums);
  void (*add_by_token)(const MatrixView& strip, const MatrixView& class_rows,
                       const MatrixView& sums);
  void (*add_multiple)(double factor, const MatrixView& row, const MatrixView& sum);
};

}  // namespace oar::cpu::head
