// The C entry points of the ops on shards.
#include <oarlock/shards.h>

#include "api/call.h"

using oar::api::call;

oar_status oar_shard_stats(const oar_context* context, const oar_tensor* logits,
                           const oar_tensor* target, const oar_tensor* weight,
                           const oar_tensor* stats, const oar_shard_options* options) {
  return call<"shard_stats">(context, {logits, target, weight, stats}, options);
}

oar_status oar_merge_shard_stats(const oar_context* context, const oar_tensor* shards,
                                 const oar_tensor* target, const oar_tensor* stats,
                                 const oar_tensor* loss,
                                 const oar_merge_shard_stats_options* options) {
  return call<"merge_shard_stats">(context, {shards, target, stats, loss}, options);
}

oar_status oar_shard_backward(const oar_context* context, const oar_tensor* upstream,
                              const oar_tensor* logits, const oar_tensor* target,
                              const oar_tensor* stats, const oar_tensor* weight,
                              const oar_tensor* entropy_upstream, const oar_tensor* grad_logits,
                              const oar_shard_options* options) {
  return call<"shard_backward">(
      context, {upstream, logits, target, stats, weight, entropy_upstream, grad_logits}, options);
}
