#include "backends/reference/statistics.h"

#include <algorithm>
#include <numeric>

namespace oar::reference {
namespace {

std::vector<int64_t> list_of(const Call& call, std::string_view name, int64_t token) {
  std::vector<int64_t> classes(list_size(call, name));
  for (int64_t k = 0; k < std::ssize(classes); ++k) {
    classes[k] = call.label(call.find(name), token, k);
  }
  return classes;
}

std::vector<bool> support_of(const Call& call, int64_t token, int64_t label) {
  std::vector<bool> members(call.classes(), !call.has(call.find("support")));
  members[label] = true;
  for (const int64_t j : list_of(call, "support", token)) {
    if (j != kPadding) members[j] = true;
  }
  return members;
}

Row masked(Row z, const std::vector<bool>& members) {
  for (size_t j = 0; j < z.size(); ++j) z[j] = members[j] ? z[j] : -kInfinity;
  return z;
}

}  // namespace

int64_t list_size(const Call& call, std::string_view name) {
  return call.has(call.find(name)) ? call.columns(call.find(name)) : 0;
}

Statistics::Statistics(const Call& call, int64_t token, Row transformed_logits)
    : z(std::move(transformed_logits)),
      label(call.label(call.find("target"), token)),
      candidates(list_of(call, "candidates", token)),
      in_support(support_of(call, token, label)),
      supported_z(masked(z, in_support)),
      softmax(z),
      normalised(std::isfinite(softmax.max) ? supported_z : z),
      of_logprobs(z.size(), 0),
      of_logprobs_size(z.size(), 0),
      of_entropy(get_or(call, "entropy_upstream", token, 0)),
      of_mean(get_or(call, "mean_logit_upstream", token, 0)),
      of_squares(get_or(call, "log_sum_sq_probs_upstream", token, 0)) {
  const auto add = [&](int64_t j, Real upstream) {
    if (j == kPadding) return;
    of_logprobs[j] += upstream;
    of_logprobs_size[j] += std::abs(upstream);
  };
  add(label, get_or(call, "upstream", token, 0));
  const int upstreams = call.find("candidate_logprobs_upstream");
  for (int64_t k = 0; call.has(upstreams) && k < std::ssize(candidates); ++k) {
    add(candidates[k], call.get(upstreams, token, k));
  }
}

Real Statistics::mean_logit() const {
  return std::accumulate(z.begin(), z.end(), Real{0}) / static_cast<Real>(z.size());
}

// Σ p² is the ratio of the sums of two softmaxes, of which one is at half the temperature.
Real Statistics::log_sum_squares() const {
  return Distribution(Transform{2}(z)).log_sum - 2 * softmax.log_sum;
}

Row Statistics::at_candidates(const Row& values) const {
  Row picked;
  for (const int64_t j : candidates) picked.push_back(j == kPadding ? 0 : values[j]);
  return picked;
}

Row Statistics::gradient() const {
  const Real entropy = softmax.entropy();
  const Real squares = log_sum_squares();
  const Row other_upstreams = sums_of_others(of_logprobs);
  const Row complement = sums_of_others(normalised.p);
  Row result(z.size());
  for (size_t j = 0; j < z.size(); ++j) {
    result[j] = of_entropy * softmax.entropy_slope(j, entropy) +
                of_mean / static_cast<Real>(z.size()) +
                of_squares * 2 * softmax.p[j] * std::expm1(softmax.log_p[j] - squares);
    if (!in_support[j]) continue;
    result[j] += of_logprobs[j] * complement[j] - other_upstreams[j] * normalised.p[j];
  }
  return result;
}

}  // namespace oar::reference
