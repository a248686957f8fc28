/* Cross-entropy and token scores with the classes split into shards, as over several processes.
 *
 * Each process sums up its shard's logits in a few statistics for each row. The caller gathers
 * those, by MPI, NCCL or anything else. Each process then merges them, and differentiates its own
 * shard. docs/sharding.md is the guide, and <oarlock/oarlock.h> gives the rules for every call. */
#ifndef OARLOCK_SHARDS_H_
#define OARLOCK_SHARDS_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/options.h>
#include <oarlock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Statistics are [count, rows...], in float32, or float64 for float64 logits. These are their
 * places, for the logits z after the scale and the cap, and each class's share a of the target. */
enum {
  OAR_STAT_MAX = 0,       /* of z */
  OAR_STAT_LOG_SUM = 1,   /* the log of the sum of exp(z - max) */
  OAR_STAT_SHARE = 2,     /* the sum of a */
  OAR_STAT_GAP = 3,       /* the sum of a (max - z) */
  OAR_STATS_FOR_LOSS = 4, /* the count without `scores` */
  OAR_STAT_ENTROPY = 4,
  /* The first class with the largest z is HIGH * OAR_ARGMAX_RADIX + LOW, exact in float32 too. */
  OAR_STAT_ARGMAX_HIGH = 5,
  OAR_STAT_ARGMAX_LOW = 6,
  OAR_STATS_FOR_SCORES = 7 /* the count with `scores` */
};
enum { OAR_ARGMAX_RADIX = 1 << 24 };

/* The fields that oar_cross_entropy_options has too mean the same. */
typedef struct oar_shard_options {
  size_t struct_size;
  int64_t axis;
  int64_t first_class;   /* the number of the shard's first class, among all */
  int64_t total_classes; /* in all shards; 0 if this shard is the last */
  int64_t ignore_index;
  double label_smoothing;
  double logit_scale;
  double softcap; /* 0: none */
  double z_loss;
  int64_t scores; /* 1: the statistics hold the entropy and the argmax too */
} oar_shard_options;

#define OAR_SHARD_OPTIONS_INIT \
  { sizeof(oar_shard_options), -1, 0, 0, -100, 0.0, 1.0, 0.0, 0.0, 0 }

/* `target` holds labels among all classes, or the shard's part of the probabilities. `weight`
 * (optional) is the shard's part of the class weights. */
OAR_API oar_status oar_shard_stats(const oar_context* context, const oar_tensor* logits,
                                   const oar_tensor* target, const oar_tensor* weight,
                                   const oar_tensor* stats, const oar_shard_options* options);

/* All but `axis` must be as the shards' statistics were made with. */
typedef struct oar_merge_shard_stats_options {
  size_t struct_size;
  int64_t axis; /* along which the shards' statistics follow each other */
  int64_t ignore_index;
  double z_loss;
  int64_t scores;
} oar_merge_shard_stats_options;

#define OAR_MERGE_SHARD_STATS_OPTIONS_INIT \
  { sizeof(oar_merge_shard_stats_options), 0, -100, 0.0, 0 }

/* `shards` is [count * shards, rows...]: each shard's statistics in turn, by rising classes, as an
 * all-gather leaves them. `stats` gets those of all the classes, and `loss` (optional) each row's
 * cross-entropy. `target` (optional) holds the labels, which tell the ignored rows. */
OAR_API oar_status oar_merge_shard_stats(const oar_context* context, const oar_tensor* shards,
                                         const oar_tensor* target, const oar_tensor* stats,
                                         const oar_tensor* loss,
                                         const oar_merge_shard_stats_options* options);

/* The gradient for one shard's logits, from the merged `stats`. `upstream` is the gradient of each
 * row's loss, and `entropy_upstream` (optional) that of its entropy. `grad_logits` may be in
 * place. */
OAR_API oar_status oar_shard_backward(const oar_context* context, const oar_tensor* upstream,
                                      const oar_tensor* logits, const oar_tensor* target,
                                      const oar_tensor* stats, const oar_tensor* weight,
                                      const oar_tensor* entropy_upstream,
                                      const oar_tensor* grad_logits,
                                      const oar_shard_options* options);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_SHARDS_H_ */
