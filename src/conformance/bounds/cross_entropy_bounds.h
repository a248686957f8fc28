// Error bounds for one row of cross-entropy. The head uses them too, passing in the errors that its
// matrix product leaves in the logits.
#pragma once

#include "backends/reference/cross_entropy.h"
#include "conformance/bounds/softmax_errors.h"

namespace oar::conformance {

SoftmaxErrors softmax_errors_of(const Analysis& analysis, const reference::Transform& transform,
                                const Row& logits, const Row& logits_error = {});

// An element of the gradient for z: the sum of its terms' sizes, and the error that they inherit.
struct SlopeError {
  Real size = 0;
  Real error = 0;

  void operator+=(const SlopeError& other) {
    size += other.size;
    error += other.error;
  }
};

// The bound of the gradient for a logit, which is itself off by up to `shift`.
Real through_transform(const Analysis& analysis, const reference::Transform& transform, Real logit,
                       Real shift, SlopeError slope_error);

// The error that the loss inherits from its terms. They are all positive, so nothing cancels, and
// the declared bound covers their sum.
Real loss_error(const reference::CrossEntropy& problem, int64_t row, const SoftmaxErrors& errors);

Row stats_bounds(const Analysis& analysis, const SoftmaxErrors& errors);

// What the gradient of one row is made of.
struct GradientTerms {
  Row logits;
  Row p;
  Row p_error;
  Row complement;  // the size of the terms of 1 - p
  Real logsumexp;
  Real logsumexp_error;
  Real upstream;  // before the mean's division
  Row softmax_upstream;
  Row logits_error = Row(p.size(), 0);
  Row softmax_upstream_error = Row(p.size(), 0);
};

GradientTerms terms_of(const SoftmaxErrors& errors, const Row& logits, Real upstream,
                       Row softmax_upstream);

Row gradient_bounds(const Analysis& analysis, const reference::CrossEntropy& problem, int64_t row,
                    const GradientTerms& terms);

}  // namespace oar::conformance
