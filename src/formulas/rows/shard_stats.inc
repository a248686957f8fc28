// SoftmaxStats in the form in which shards exchange them, which <oarlock/shards.h> defines. Include
// that header, double.inc and stats.inc first.

// Calls write(OAR_STAT_*, its value).
template <class Write>
OAR_FORMULA void write_shard_stats(const SoftmaxStats<double>& stats, bool scores, Write write) {
  const bool undefined = !(stats.max < kInfinity) || std::isnan(stats.others);
  const bool masked = stats.max == -kInfinity;
  const auto put = [&](int which, double value) { write(which, undefined ? kNaN : value); };
  put(OAR_STAT_MAX, stats.max);
  put(OAR_STAT_LOG_SUM, masked ? -kInfinity : stats.log_sum());
  write(OAR_STAT_SHARE, stats.target_weight);
  put(OAR_STAT_GAP, masked ? weighted_gap(stats.target_weight, kInfinity) : stats.target_gap);
  if (!scores) return;
  const double argmax = masked ? 0 : stats.argmax;
  const double high = std::floor(argmax / double{OAR_ARGMAX_RADIX});
  put(OAR_STAT_ENTROPY, masked ? 0 : stats.entropy());
  put(OAR_STAT_ARGMAX_HIGH, high);
  put(OAR_STAT_ARGMAX_LOW, argmax - high * double{OAR_ARGMAX_RADIX});
}

// `read(i)` gives the i-th of a row's `length` gathered numbers.
template <class Read>
OAR_FORMULA SoftmaxStats<double> merge_shards(int64_t length, bool scores, Read read) {
  const int count = scores ? OAR_STATS_FOR_SCORES : OAR_STATS_FOR_LOSS;
  SoftmaxStats<double> merged = merge<double>(length / count, [&](int64_t shard) {
    const auto stat = [&](int which) { return read(shard * count + which); };
    const double log_sum = stat(OAR_STAT_LOG_SUM);
    SoftmaxStats<double> stats = {.max = stat(OAR_STAT_MAX),
                                  .maxima = 1,
                                  .others = std::expm1(log_sum),
                                  .target_weight = stat(OAR_STAT_SHARE),
                                  .target_gap = stat(OAR_STAT_GAP),
                                  .argmax = static_cast<double>(shard)};
    if (scores) stats.exp_gap = weighted(stats.sum(), stat(OAR_STAT_ENTROPY) - log_sum);
    return stats;
  });
  // So far the argmax names the first shard that has the maximum.
  if (scores && merged.argmax < kInfinity) {
    const int64_t first = static_cast<int64_t>(merged.argmax) * count;
    merged.argmax = read(first + OAR_STAT_ARGMAX_HIGH) * double{OAR_ARGMAX_RADIX} +
                    read(first + OAR_STAT_ARGMAX_LOW);
  }
  return merged;
}
