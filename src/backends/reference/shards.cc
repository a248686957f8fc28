#include "backends/reference/shards.h"

#include <algorithm>

#include "backends/reference/families.h"
#include "ops/shards.h"

namespace oar::reference {
namespace {

using shards::Backward;
using shards::Merge;
using shards::Stats;

// The statistics of a shard that has no classes, or only masked ones.
Row without_probability(Real target_weight, Real gap) {
  return {-kInfinity, -kInfinity, target_weight, gap, 0, 0, 0};
}
Row undefined(Real target_weight) { return {kNaN, kNaN, target_weight, kNaN, kNaN, kNaN, kNaN}; }

Real distance_below(Real max, Real logit) { return logit == -kInfinity ? kInfinity : max - logit; }

void write_stats(const Call& call, int operand, int64_t row, Row stats) {
  stats.resize(shards::stat_count(call.arguments().op, call.arguments().option_values));
  call.set_row(operand, row, stats);
}

Row stats_of(const Row& z, const Row& target_weights, int64_t first_class) {
  const Distribution softmax(z);
  Real target_weight = 0;
  Real gap = 0;
  for (size_t j = 0; j < z.size(); ++j) {
    target_weight += target_weights[j];
    gap += times(target_weights[j], distance_below(softmax.max, z[j]));
  }
  if (softmax.max == -kInfinity) return without_probability(target_weight, gap);
  if (!std::isfinite(softmax.max)) return undefined(target_weight);
  const auto [high, low] =
      std::div(first_class + (std::ranges::max_element(z) - z.begin()), int64_t{OAR_ARGMAX_RADIX});
  return {softmax.max,       softmax.log_sum,         target_weight,         gap,
          softmax.entropy(), static_cast<Real>(high), static_cast<Real>(low)};
}

void shard_stats(const Call& call) {
  const CrossEntropy problem(call);
  for (int64_t row = 0; row < call.rows(); ++row) {
    write_stats(call, Stats::kStats, row,
                stats_of(problem.transformed(call.get_row(Stats::kLogits, row)),
                         shard_target_weights(call, problem, row),
                         call.arguments().options<oar_shard_options>().first_class));
  }
}

void merge_shard_stats(const Call& call) {
  const auto options = call.arguments().options<oar_merge_shard_stats_options>();
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row stats = MergedRow(call, row).stats;
    write_stats(call, Merge::kStats, row, stats);
    const Real logsumexp = stats[OAR_STAT_MAX] + stats[OAR_STAT_LOG_SUM];
    const Real loss = stats[OAR_STAT_GAP] + stats[OAR_STAT_SHARE] * stats[OAR_STAT_LOG_SUM] +
                      options.z_loss * logsumexp * logsumexp;
    const bool ignored =
        call.has(Merge::kTarget) && call.label(Merge::kTarget, row) == options.ignore_index;
    call.set(Merge::kLoss, row, ignored ? 0 : (std::isfinite(logsumexp) ? loss : kNaN));
  }
}

void shard_backward(const Call& call) {
  const CrossEntropy problem(call);
  for (int64_t row = 0; row < call.rows(); ++row) {
    const auto stat = [&](int which) { return call.get(Backward::kStats, row, which); };
    const Row logits = call.get_row(Backward::kLogits, row);
    const Row z = problem.transformed(logits);
    const Row a = shard_target_weights(call, problem, row);
    const Real z_slope =
        times(2 * problem.options().z_loss, stat(OAR_STAT_MAX) + stat(OAR_STAT_LOG_SUM));
    Row gradient(z.size(), 0);
    for (size_t j = 0; !problem.ignores(row) && j < z.size(); ++j) {
      const Real log_p = (z[j] - stat(OAR_STAT_MAX)) - stat(OAR_STAT_LOG_SUM);
      const Real p = std::exp(log_p);
      // p Σa - a, arranged so that nothing cancels when the prediction is confident and right.
      Real dz = call.get(Backward::kUpstream, row) *
                (p * (stat(OAR_STAT_SHARE) - a[j] + z_slope) + a[j] * std::expm1(log_p));
      if (call.has(Backward::kEntropyUpstream)) {
        dz -= call.get(Backward::kEntropyUpstream, row) * times(p, log_p + stat(OAR_STAT_ENTROPY));
      }
      gradient[j] = times(problem.transform().slope(logits[j]), dz);
    }
    call.set_row(Backward::kGradLogits, row, gradient);
  }
}

}  // namespace

Row shard_target_weights(const Call& call, const CrossEntropy& problem, int64_t row) {
  const int target = call.find("target");
  const auto options = call.arguments().options<oar_shard_options>();
  const Real spread = Real{options.label_smoothing} / shards::total_classes(call.arguments());
  Row a(call.classes(), 0);
  for (int64_t j = 0; !problem.ignores(row) && j < call.classes(); ++j) {
    const Real q = problem.is_soft() ? call.get(target, row, j)
                                     : (call.label(target, row) == options.first_class + j ? 1 : 0);
    a[j] = problem.weights()[j] * ((1 - Real{options.label_smoothing}) * q + spread);
  }
  return a;
}

MergedRow::MergedRow(const Call& call, int64_t row) {
  const int64_t count = shards::stat_count(call.arguments().op, call.arguments().option_values);
  const Row all = call.get_row(Merge::kShards, row);
  Row maxima;
  for (auto first = all.begin(); first != all.end(); first += count) {
    shards.emplace_back(first, first + count).resize(OAR_STATS_FOR_SCORES, 0);
    maxima.push_back(first[OAR_STAT_MAX]);
  }
  const Real max = Distribution(maxima).max;
  Real target_weight = 0;
  Real gap = 0;
  Row log_sums;  // of exp(z - max), for the common maximum
  for (const Row& shard : shards) {
    const Real below = distance_below(max, shard[OAR_STAT_MAX]);
    target_weight += shard[OAR_STAT_SHARE];
    gap += shard[OAR_STAT_GAP] + times(shard[OAR_STAT_SHARE], below);
    log_sums.push_back(shard[OAR_STAT_LOG_SUM] - below);
  }
  if (!std::isfinite(max)) {
    stats = max == -kInfinity ? without_probability(target_weight, gap) : undefined(target_weight);
    return;
  }
  const Distribution masses(log_sums);
  log_masses = masses.log_p;
  Real entropy = masses.entropy();
  for (size_t s = 0; s < shards.size(); ++s) entropy += masses.p[s] * shards[s][OAR_STAT_ENTROPY];
  const Row& leader = shards[std::ranges::max_element(maxima) - maxima.begin()];
  stats = {max,
           masses.logsumexp(),
           target_weight,
           gap,
           entropy,
           leader[OAR_STAT_ARGMAX_HIGH],
           leader[OAR_STAT_ARGMAX_LOW]};
}

void define_shards(Definitions& ops) {
  ops["shard_stats"] = shard_stats;
  ops["merge_shard_stats"] = merge_shard_stats;
  ops["shard_backward"] = shard_backward;
}

}  // namespace oar::reference
