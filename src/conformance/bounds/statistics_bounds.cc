#include "conformance/bounds/token_bounds.h"

namespace oar::conformance {

using reference::Statistics;
using reference::times;

void add_entropy_slope(const SoftmaxErrors& errors, Real upstream, SlopeErrors& slopes) {
  const reference::Distribution& softmax = errors.softmax;
  const Real entropy = softmax.entropy();
  const Real of_entropy = entropy_error(errors);
  const Real gain = std::abs(upstream);
  for (size_t j = 0; j < slopes.size(); ++j) {
    if (std::isinf(softmax.log_p[j])) continue;
    const Real logs = entropy - softmax.log_p[j];
    const Real of_logs = errors.log_p[j] + of_entropy;
    slopes[j] += {gain * softmax.p[j] * logs,
                  times(gain, errors.p(j) * logs + (softmax.p[j] + errors.p(j)) * of_logs)};
  }
}

// The logits may cancel, so the bound is relative to their sizes.
Real mean_logit_error(const Analysis& analysis, const Statistics& row,
                      const SoftmaxErrors& errors) {
  Real size = 0;
  Real error = 0;
  for (size_t j = 0; j < row.z.size(); ++j) {
    size += std::abs(row.z[j]);
    error += errors.logit_error[j];
  }
  const auto classes = static_cast<Real>(row.z.size());
  return analysis.declared(size / classes) + error / classes;
}

// It is the difference of two logs of sums, which together are at most three times log_sum.
// Two thirds of that is the normaliser's, whose error `growth` has already.
Real log_sum_squares_error(const Analysis& analysis, const Statistics& row,
                           const SoftmaxErrors& errors) {
  const Real squares = row.log_sum_squares();
  Real growth = 0;
  for (size_t j = 0; j < row.z.size(); ++j) {
    const Real error = 2 * errors.log_p[j];
    growth -= std::exp(2 * row.softmax.log_p[j] - squares + error) * std::expm1(-error);
  }
  return analysis.declared(row.softmax.log_sum) + std::log1p(growth);
}

SlopeErrors statistics_slopes(const Analysis& analysis, const Statistics& row,
                              const SoftmaxErrors& errors, const SoftmaxErrors& normalised) {
  SlopeErrors slopes(row.z.size());
  add_entropy_slope(errors, row.of_entropy, slopes);
  const Row other_upstreams = reference::sums_of_others(row.of_logprobs_size);
  const Row complement = reference::sums_of_others(row.normalised.p);
  const Real squares = row.log_sum_squares();
  const Real squares_error = log_sum_squares_error(analysis, row, errors);
  for (size_t j = 0; j < slopes.size(); ++j) {
    slopes[j].size += std::abs(row.of_mean) / static_cast<Real>(slopes.size());
    if (row.in_support[j]) {
      const Real own = row.of_logprobs_size[j];
      slopes[j] += {own * complement[j] + other_upstreams[j] * row.normalised.p[j],
                    times(own + other_upstreams[j], normalised.p(j))};
    }
    const Real log_p = row.softmax.log_p[j];
    if (row.of_squares == 0 || std::isinf(log_p)) continue;
    const Real gain = 2 * std::abs(row.of_squares);
    const Real p = row.softmax.p[j];
    const Real bracket = std::abs(std::expm1(log_p - squares));
    const Real shift = errors.log_p[j] + squares_error + analysis.epsilon() * (-log_p - squares);
    const Real bracket_error = -std::exp(log_p - squares + shift) * std::expm1(-shift);
    slopes[j] +=
        {gain * p * bracket, gain * (errors.p(j) * bracket + (p + errors.p(j)) * bracket_error)};
  }
  return slopes;
}

}  // namespace oar::conformance
