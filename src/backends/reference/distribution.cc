#include "backends/reference/distribution.h"

#include <algorithm>

namespace oar::reference {

Distribution::Distribution(const Row& logits) : p(logits.size(), kNaN), log_p(p) {
  if (logits.empty()) return;
  const auto top = static_cast<size_t>(std::ranges::max_element(logits) - logits.begin());
  const bool has_nan = std::ranges::any_of(logits, [](Real x) { return std::isnan(x); });
  max = has_nan ? kNaN : logits[top];
  if (!std::isfinite(max)) {
    log_sum = kNaN;
    return;
  }
  // The largest logit adds exp(0) = 1, which we leave out of the sum and restore with log1p.
  // Otherwise the loss of a confident prediction would round to 0.
  Real rest = 0;
  for (size_t j = 0; j < p.size(); ++j) {
    p[j] = std::exp(logits[j] - max);
    if (j != top) rest += p[j];
  }
  log_sum = std::log1p(rest);
  for (size_t j = 0; j < p.size(); ++j) {
    p[j] /= 1 + rest;
    log_p[j] = (logits[j] - max) - log_sum;
  }
}

Real Distribution::entropy() const {
  Real sum = 0;
  for (size_t j = 0; j < p.size(); ++j) sum -= times(p[j], log_p[j]);
  return sum;
}

Row Transform::operator()(Row logits) const {
  for (Real& z : logits) {
    z = scaled(z, scale);
    if (cap != 0 && !std::isinf(z)) z = cap * std::tanh(z / cap);
  }
  return logits;
}

Real Transform::slope(Real logit) const {
  if (cap == 0) return scale;
  const Real cosh = std::cosh(scaled(logit, scale) / cap);
  return scale / (cosh * cosh);
}

Row Transform::pass_back(const Row& logits, Row gradient) const {
  for (size_t j = 0; j < gradient.size(); ++j) gradient[j] = times(slope(logits[j]), gradient[j]);
  return gradient;
}

Row sums_of_others(const Row& values) {
  const size_t size = values.size();
  Row sums(size, 0);
  Real before = 0;
  Real after = 0;
  for (size_t j = 0; j < size; ++j) {
    sums[j] += before;
    sums[size - 1 - j] += after;
    before += values[j];
    after += values[size - 1 - j];
  }
  return sums;
}

Row through_softmax(const Row& upstream, const Row& p) {
  Real mean = 0;
  for (size_t j = 0; j < p.size(); ++j) mean += times(p[j], upstream[j]);
  Row gradient(p.size());
  for (size_t j = 0; j < p.size(); ++j) gradient[j] = times(p[j], upstream[j] - mean);
  return gradient;
}

}  // namespace oar::reference
