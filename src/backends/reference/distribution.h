#pragma once

#include "backends/reference/real.h"

namespace oar::reference {

// The softmax of a row. With a NaN or +inf logit, or only -inf, all but `max` is NaN.
struct Distribution {
  explicit Distribution(const Row& logits);

  Real logsumexp() const { return max + log_sum; }
  Real entropy() const;
  Real entropy_slope(size_t j, Real entropy) const { return -times(p[j], log_p[j] + entropy); }

  Real max = -kInfinity;
  Real log_sum = -kInfinity;  // log Σ exp(logit - max)
  Row p;
  Row log_p;
};

// An infinite logit stays as it is.
inline Real scaled(Real logit, Real scale) { return std::isinf(logit) ? logit : scale * logit; }

// The scale and the soft cap, from x to z.
struct Transform {
  Row operator()(Row logits) const;
  Real slope(Real logit) const;  // dz / dx
  // The gradient for the logits, given the one for z.
  Row pass_back(const Row& logits, Row gradient) const;

  Real scale = 1;
  Real cap = 0;  // 0: none
};

// For each element, the sum of all the others, found without a subtraction.
Row sums_of_others(const Row& values);

// The gradient for the logits, given the one for their softmax `p`.
Row through_softmax(const Row& upstream, const Row& p);

}  // namespace oar::reference
