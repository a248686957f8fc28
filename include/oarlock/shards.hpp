// The ops of <oarlock/shards.h>, which explains them. <oarlock/oarlock.hpp> includes this.
#ifndef OARLOCK_SHARDS_HPP_
#define OARLOCK_SHARDS_HPP_

#include <oarlock/options.hpp>
#include <oarlock/types.hpp>

namespace oarlock {

struct ShardOptions {
  int64_t axis = -1;
  int64_t first_class = 0;
  int64_t total_classes = 0;  // 0: this shard is the last
  int64_t ignore_index = -100;
  double label_smoothing = 0;
  double logit_scale = 1;
  double softcap = 0;  // 0: none
  double z_loss = 0;
  bool scores = false;
  ConstTensor weight = {};
};

struct MergeShardStatsOptions {
  int64_t axis = 0;
  int64_t ignore_index = -100;
  double z_loss = 0;
  bool scores = false;
  ConstTensor target = {};
};

namespace detail {

inline auto to_c(const ShardOptions& o) {
  return pack<oar_shard_options>(o.axis, o.first_class, o.total_classes, o.ignore_index,
                                 o.label_smoothing, o.logit_scale, o.softcap, o.z_loss, o.scores);
}
inline auto to_c(const MergeShardStatsOptions& o) {
  return pack<oar_merge_shard_stats_options>(o.axis, o.ignore_index, o.z_loss, o.scores);
}

}  // namespace detail

inline void shard_stats(Context& context, const ConstTensor& logits, const ConstTensor& target,
                        const Tensor& stats, const ShardOptions& options = {}) {
  detail::call(context, oar_shard_stats, logits, target, options.weight, stats,
               detail::to_c(options));
}

inline void merge_shard_stats(Context& context, const ConstTensor& shards, const Tensor& stats,
                              const MergeShardStatsOptions& options = {}, const Tensor& loss = {}) {
  detail::call(context, oar_merge_shard_stats, shards, options.target, stats, loss,
               detail::to_c(options));
}

inline void shard_backward(Context& context, const ConstTensor& upstream, const ConstTensor& logits,
                           const ConstTensor& target, const ConstTensor& stats,
                           const Tensor& grad_logits, const ShardOptions& options = {},
                           const ConstTensor& entropy_upstream = {}) {
  detail::call(context, oar_shard_backward, upstream, logits, target, stats, options.weight,
               entropy_upstream, grad_logits, detail::to_c(options));
}

}  // namespace oarlock

#endif  // OARLOCK_SHARDS_HPP_
