// Error bounds for the ops on shards. Statistics that are inputs of an op are taken as exact.
#include "backends/reference/shards.h"
#include "conformance/bounds/cross_entropy_bounds.h"
#include "ops/shards.h"

namespace oar::conformance {
namespace {

using reference::Call;
using reference::CrossEntropy;
using reference::times;
using shards::Backward;
using shards::Merge;
using shards::Stats;

void set_stats(const Analysis& analysis, int operand, int64_t row, Row errors) {
  const Arguments& arguments = analysis.exact.arguments();
  errors.resize(shards::stat_count(arguments.op, arguments.option_values));
  for (int64_t k = 0; k < std::ssize(errors); ++k) {
    errors[k] += analysis.declared(analysis.exact.get(operand, row, k));
  }
  analysis.bounds.set_row(operand, row, errors);
}

void shard_stats(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const CrossEntropy problem(call);
  for (int64_t row = 0; row < call.rows(); ++row) {
    const SoftmaxErrors errors =
        softmax_errors_of(analysis, problem.transform(), call.get_row(Stats::kLogits, row));
    if (!std::isfinite(errors.softmax.max)) continue;
    Row gap_errors = errors.logit_error;
    for (Real& error : gap_errors) error += errors.max;
    const Real gap = sum_of_sizes(reference::shard_target_weights(call, problem, row), gap_errors);
    const auto argmax = static_cast<Real>(errors.leaders.back() - errors.leaders.front());
    set_stats(analysis, Stats::kStats, row,
              {errors.max, errors.log_sum, 0, gap, entropy_error(errors), 0, argmax});
  }
}

void merge_shard_stats(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const Real z_loss = call.arguments().options<oar_merge_shard_stats_options>().z_loss;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const reference::MergedRow merged(call, row);
    const Row& stats = merged.stats;
    // The relative error of a plain loop that sums over the shards.
    const Real lost = analysis.epsilon() / 2 * merged.shards.size();
    Real log_sum = lost * stats[OAR_STAT_LOG_SUM];
    Real entropy = lost * stats[OAR_STAT_ENTROPY];
    for (size_t s = 0; s < merged.log_masses.size(); ++s) {
      const Real log_mass = merged.log_masses[s];
      if (std::isinf(log_mass)) continue;
      // A shard's probability mass is the exponential of a rounded sum. This bounds that sum's
      // terms.
      const Real terms =
          2 * stats[OAR_STAT_LOG_SUM] - log_mass + merged.shards[s][OAR_STAT_LOG_SUM];
      const Real error = analysis.epsilon() * terms * std::exp(log_mass);
      log_sum += error;
      entropy += error * (1 + merged.shards[s][OAR_STAT_ENTROPY] - log_mass);
    }
    const Real target_weight = stats[OAR_STAT_SHARE];
    set_stats(analysis, Merge::kStats, row,
              {0, log_sum, lost * target_weight, lost * stats[OAR_STAT_GAP], entropy, 0, 0});
    if (!call.has(Merge::kLoss)) continue;
    const Real loss = call.get(Merge::kLoss, row);
    const Real size = std::abs(stats[OAR_STAT_MAX]) + stats[OAR_STAT_LOG_SUM];
    const Real z_error = times(2 * z_loss, size * (analysis.declared(size) + log_sum));
    analysis.bounds.set(
        Merge::kLoss, row,
        loss == 0 ? 0 : analysis.declared(loss) + lost * loss + target_weight * log_sum + z_error);
  }
}

void shard_backward(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const CrossEntropy problem(call);
  const bool has_entropy = call.has(Backward::kEntropyUpstream);
  for (int64_t row = 0; row < call.rows(); ++row) {
    const auto stat = [&](int which) { return call.get(Backward::kStats, row, which); };
    if (problem.ignores(row) || !std::isfinite(stat(OAR_STAT_MAX))) continue;
    const Row logits = call.get_row(Backward::kLogits, row);
    const Row z = problem.transformed(logits);
    const Row z_error = softmax_errors_of(analysis, problem.transform(), logits).logit_error;
    const Row a = reference::shard_target_weights(call, problem, row);
    const Real factor = std::abs(call.get(Backward::kUpstream, row));
    const Real flow = has_entropy ? std::abs(call.get(Backward::kEntropyUpstream, row)) : 0;
    const Real z_slope =
        2 * problem.options().z_loss * (std::abs(stat(OAR_STAT_MAX)) + stat(OAR_STAT_LOG_SUM));
    const Real of_p = factor * (stat(OAR_STAT_SHARE) + z_slope);
    const bool plain_label = !problem.is_soft() && problem.options().label_smoothing == 0;
    const Real scale = std::abs(problem.options().logit_scale);
    const Real flushed = analysis.compute.smallest_normal;
    set_row(analysis, Backward::kGradLogits, row, [&](size_t j) {
      const Real log_p = (z[j] - stat(OAR_STAT_MAX)) - stat(OAR_STAT_LOG_SUM);
      const Real p = std::exp(log_p);
      const Real log_p_error =
          std::isinf(z[j]) ? 0 : z_error[j] + 2 * analysis.epsilon() * std::abs(log_p);
      // The scaled logit may round to well above a maximum that was found from the exact one.
      if (log_p_error > 1 && log_p + log_p_error > 0) return kUnspecified;
      const Real p_error =
          (log_p_error < 1 ? p * std::expm1(log_p_error) : std::exp(log_p + log_p_error)) + flushed;
      const Real of_entropy =
          flow == 0 || std::isinf(log_p) ? 0 : flow * (std::abs(log_p) + stat(OAR_STAT_ENTROPY));
      // The gradient p Σa - a can cancel, so its bound is relative to its two terms. For a label
      // without smoothing, 1 - p must keep its precision even when p is near 1.
      const Real own = plain_label ? std::abs(std::expm1(log_p)) - p : 1;
      const Real size = (of_p + of_entropy) * p + factor * a[j] * own;
      Real error = (of_p + of_entropy) * p_error + flow * (p + p_error) * log_p_error + flushed;
      if (const Real cap = problem.options().softcap; cap != 0) {
        // The cap's slope magnifies the roundings of its argument, and may be flushed.
        error += times(size, 4 * analysis.epsilon() * std::abs(times(logits[j], scale)) / cap);
      }
      const Real slope = std::abs(problem.transform().slope(logits[j]));
      return analysis.declared(size * slope) + times(error, slope) + 4 * size * scale * flushed;
    });
  }
}

}  // namespace

void add_shard_rules(Rules& rules) {
  rules["shard_stats"] = shard_stats;
  rules["merge_shard_stats"] = merge_shard_stats;
  rules["shard_backward"] = shard_backward;
}

}  // namespace oar::conformance
