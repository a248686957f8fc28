#pragma once

#include "backends/reference/head.h"

namespace oar::reference {

// The length of each token's `candidates` or `support`; 0 if the call lacks it.
int64_t list_size(const Call& call, std::string_view name);

// One kept token of token_statistics, or of its _grad op.
struct Statistics {
  Statistics(const Call& call, int64_t token, Row transformed_logits);

  Real mean_logit() const;
  Real log_sum_squares() const;
  // From a value for each class to one for each candidate, with 0 at the padding.
  Row at_candidates(const Row& values) const;
  // For z.
  Row gradient() const;

  Row z;
  int64_t label;
  std::vector<int64_t> candidates;
  std::vector<bool> in_support;  // every class, if there is no support
  Row supported_z;               // -inf outside it
  Distribution softmax;
  Distribution normalised;  // over the support

  // The upstream gradients. The first is the sum of those of each class's log-probabilities, and
  // the second the sum of their sizes.
  Row of_logprobs;
  Row of_logprobs_size;
  Real of_entropy;
  Real of_mean;
  Real of_squares;
};

}  // namespace oar::reference
