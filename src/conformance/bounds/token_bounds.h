// Error bounds for one token of token_statistics or linear_kl_div, from those of its softmaxes.
#pragma once

#include "backends/reference/distillation.h"
#include "backends/reference/statistics.h"
#include "conformance/bounds/cross_entropy_bounds.h"

namespace oar::conformance {

using SlopeErrors = std::vector<SlopeError>;  // one for each class

// ---- statistics_bounds.cc ----

// Adds the slope of the entropy, -p (log p + H), times its upstream gradient.
void add_entropy_slope(const SoftmaxErrors& errors, Real upstream, SlopeErrors& slopes);

// `errors` are those of the softmax over all classes, and `normalised` over the support.
Real mean_logit_error(const Analysis& analysis, const reference::Statistics& row,
                      const SoftmaxErrors& errors);
Real log_sum_squares_error(const Analysis& analysis, const reference::Statistics& row,
                           const SoftmaxErrors& errors);
SlopeErrors statistics_slopes(const Analysis& analysis, const reference::Statistics& row,
                              const SoftmaxErrors& errors, const SoftmaxErrors& normalised);

// ---- divergence_bounds.cc ----

struct DivergenceErrors {
  Real loss = 0;
  SlopeErrors slopes;  // without the entropy's
};

// `z` is the student's. `product_error` is that of the teacher's product, if it has one.
DivergenceErrors divergence_errors(const Analysis& analysis, const reference::Distillation& problem,
                                   int64_t token, const Row& z, const SoftmaxErrors& student,
                                   const Row& product_error);

}  // namespace oar::conformance
