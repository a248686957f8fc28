// One row's statistics for a shard of its classes, and their merge. <oarlock/shards.h> explains the
// fields. They are few, so this is scalar code in double. Include it in a namespace, after <cmath>
// and <oarlock/shards.h>, with OAR_SCALAR defined as what marks an inline function.

struct ShardStats {
  static constexpr double kInf = INFINITY;
  static constexpr double kUndefined = NAN;

  double max = -kInf;
  double log_sum = 0;
  double target_weight = 0;
  double gap = 0;
  double entropy = 0;
  double argmax_high = 0;
  double argmax_low = 0;

  // Counts a part of the target that lies at `logit`.
  OAR_SCALAR void add_target_weight(double part, double logit) {
    target_weight += part;
    if (part != 0) gap += part * (logit == -kInf ? kInf : max - logit);
  }

  // Returns whether the row has probabilities. If not, it gets the values that say so.
  OAR_SCALAR bool settle() {
    if (!(max < kInf) || std::isnan(log_sum)) {
      max = log_sum = gap = entropy = argmax_high = argmax_low = kUndefined;
    } else if (max == -kInf) {
      log_sum = max;
    }
    return max > -kInf;
  }

  // `gaps` is the sum of exp(z - max) (max - z).
  OAR_SCALAR void set_scores(double gaps, int64_t argmax) {
    const int64_t high = argmax / OAR_ARGMAX_RADIX;
    entropy = gaps * std::exp(-log_sum) + log_sum;
    argmax_high = static_cast<double>(high);
    argmax_low = static_cast<double>(argmax % OAR_ARGMAX_RADIX);
  }

  OAR_SCALAR double loss(double z_loss) const {
    if (!(max > -kInf)) return kUndefined;
    return gap + target_weight * log_sum + z_loss * (max + log_sum) * (max + log_sum);
  }

  // Calls write(OAR_STAT_*, its value).
  template <class Write>
  OAR_SCALAR void for_each(bool scores, Write write) const {
    write(OAR_STAT_MAX, max);
    write(OAR_STAT_LOG_SUM, log_sum);
    write(OAR_STAT_SHARE, target_weight);
    write(OAR_STAT_GAP, gap);
    if (!scores) return;
    write(OAR_STAT_ENTROPY, entropy);
    write(OAR_STAT_ARGMAX_HIGH, argmax_high);
    write(OAR_STAT_ARGMAX_LOW, argmax_low);
  }
};

// `read(i)` gives the i-th of a row's `length` gathered numbers.
template <class Read>
OAR_SCALAR ShardStats merge_shards(int64_t length, bool scores, Read read) {
  const int count = scores ? OAR_STATS_FOR_SCORES : OAR_STATS_FOR_LOSS;
  const auto score = [&](int64_t i) { return scores ? read(i) : 0.0; };
  ShardStats merged;
  int64_t leader = 0;  // where the first shard with the largest logit starts
  for (int64_t shard = 0; shard < length; shard += count) {
    const double max = read(shard + OAR_STAT_MAX);
    if (max > merged.max) leader = shard;
    if (max > merged.max || std::isnan(max)) merged.max = max;
  }
  for (int64_t shard = 0; shard < length; shard += count) {
    merged.add_target_weight(read(shard + OAR_STAT_SHARE), read(shard + OAR_STAT_MAX));
    merged.gap += read(shard + OAR_STAT_GAP);
  }
  if (!merged.settle()) return merged;

  // The others' probabilities are taken over the leader's, whose 1 stays out of the sum, so that a
  // confident row's tiny loss is not rounded away.
  const double leading = read(leader + OAR_STAT_LOG_SUM);
  double others = 0;
  double entropies = score(leader + OAR_STAT_ENTROPY);
  for (int64_t shard = 0; shard < length; shard += count) {
    const double log_mass =
        (read(shard + OAR_STAT_MAX) - merged.max) + (read(shard + OAR_STAT_LOG_SUM) - leading);
    const double mass = shard == leader ? 0 : std::exp(log_mass);
    others += mass;
    if (mass != 0) entropies += mass * (score(shard + OAR_STAT_ENTROPY) - log_mass);
  }
  const double growth = std::log1p(others);
  merged.log_sum = leading + growth;
  merged.entropy = entropies / (1 + others) + growth;
  merged.argmax_high = score(leader + OAR_STAT_ARGMAX_HIGH);
  merged.argmax_low = score(leader + OAR_STAT_ARGMAX_LOW);
  return merged;
}
