// First-order error analysis of one row's softmax.
#pragma once

#include "backends/reference/distribution.h"
#include "conformance/bounds/bounds.h"

namespace oar::conformance {

// Σ |a b|.
inline Real sum_of_sizes(const Row& a, const Row& b) {
  Real sum = 0;
  for (size_t j = 0; j < a.size(); ++j) sum += std::abs(reference::times(a[j], b[j]));
  return sum;
}

// A row's exact softmax, and bounds on the absolute errors caused by rounding the arguments of exp.
struct SoftmaxErrors {
  // `z_error` bounds the errors of the logits themselves, from scaling, capping or masking them.
  SoftmaxErrors(const Analysis& analysis, const Row& z, const Row& z_error)
      : softmax(z),
        logit_error(z.size(), 0),
        log_p(z.size(), 0),
        flushed_(analysis.compute.smallest_normal) {
    if (!std::isfinite(softmax.max)) return;
    Row terms(z.size(), 0);
    Real lowest_max = -reference::kInfinity;
    for (size_t j = 0; j < z.size(); ++j) {
      if (std::isinf(z[j])) continue;
      logit_error[j] = z_error[j];
      lowest_max = std::max(lowest_max, z[j] - z_error[j]);
      log_p[j] = z_error[j] + analysis.epsilon() * (softmax.max - z[j]);
      terms[j] = p(j);
    }
    // An error in a class's logit changes both its numerator and the sum, so it cancels in
    // proportion to that class's probability.
    const Row others = reference::sums_of_others(terms);
    const Row complement = reference::sums_of_others(softmax.p);
    for (size_t j = 0; j < z.size(); ++j) {
      log_p[j] = reference::times(complement[j], log_p[j]) + others[j];
      if (z[j] + logit_error[j] < lowest_max) continue;
      leaders.push_back(j);
      max = std::max(max, logit_error[j]);
      log_sum = std::max(log_sum, log_p[j]);
    }
    logsumexp = analysis.declared(std::abs(softmax.max) + softmax.log_sum) + max + log_sum;
  }
  SoftmaxErrors(const Analysis& analysis, const Row& z)
      : SoftmaxErrors(analysis, z, Row(z.size(), 0)) {}

  // Adds the errors of computing p as exp(z - max - log_sum) from rounded statistics.
  void add_saved_statistics(const Analysis& analysis, Real max_error) {
    for (Real& error : log_p) error += analysis.epsilon() * softmax.log_sum + max_error;
  }

  Real p(size_t j) const {
    const Real error = log_p[j];
    if (error < 1) return softmax.p[j] * error * (1 + error) + flushed_;
    return std::isinf(softmax.log_p[j]) ? 0 : std::exp(softmax.log_p[j] + error) + flushed_;
  }

  reference::Distribution softmax;
  std::vector<size_t> leaders;  // the classes that rounding could make the largest
  Row logit_error;
  Row log_p;
  Real max = 0;
  Real log_sum = 0;
  Real logsumexp = 0;

 private:
  Real flushed_;
};

// The error of the entropy, -Σ p log p.
inline Real entropy_error(const SoftmaxErrors& errors) {
  Real error = sum_of_sizes(errors.softmax.p, errors.log_p);
  for (size_t j = 0; j < errors.log_p.size(); ++j) {
    if (!std::isinf(errors.softmax.log_p[j])) error -= errors.p(j) * errors.softmax.log_p[j];
  }
  return error;
}

// Writes the bound of each class of one row.
template <class Bound>
void set_row(const Analysis& analysis, int output, int64_t row, Bound bound) {
  if (!analysis.bounds.has(output)) return;
  Row bounds(analysis.exact.classes());
  for (size_t j = 0; j < bounds.size(); ++j) bounds[j] = bound(j);
  analysis.bounds.set_row(output, row, bounds);
}

}  // namespace oar::conformance
