/* An output layer made ready for decoding, on the cpu. It gives what `top_k` and `sample` give on
 * the layer's logits, and usually reads a fraction of the weight to do so. docs/decoding.md is the
 * manual, and <oarlock/prepared_head.hpp> the C++ form.
 *
 * Tensors are in host memory, with any strides. A NULL `executor` is Oarlock's thread pool. A head
 * allocates its own memory, and many threads may use one at once. */
#ifndef OARLOCK_PREPARED_HEAD_H_
#define OARLOCK_PREPARED_HEAD_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/oarlock.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct oar_prepared_head oar_prepared_head;

typedef struct oar_prepared_head_options {
  size_t struct_size;
  double logit_scale; /* multiplies the logits */
  double softcap;     /* then each logit z becomes softcap * tanh(z / softcap); 0: none */
} oar_prepared_head_options;

#define OAR_PREPARED_HEAD_OPTIONS_INIT \
  { sizeof(oar_prepared_head_options), 1, 0 }

/* What a head holds, and what it has done so far. */
typedef struct oar_prepared_head_stats {
  size_t struct_size;
  int64_t bytes;           /* of its rounded copy of the weight */
  int64_t tokens;          /* all that it has been given */
  int64_t screened_tokens; /* those for which it did not read the whole weight */
  int64_t rescored_rows;   /* the rows of the weight that it read for those */
} oar_prepared_head_stats;

#define OAR_PREPARED_HEAD_STATS_INIT \
  { sizeof(oar_prepared_head_stats), 0, 0, 0, 0 }

/* `linear_weight` is [classes, width], and `linear_bias` [classes] or NULL. The head goes on
 * reading their elements, which must outlive it, and the weight's must not change. `calibration` is
 * NULL, or some typical hidden states, [..., width]. It changes the speed, and never a result. */
OAR_API oar_status oar_prepared_head_create(const oar_executor* executor,
                                            const oar_tensor* linear_weight,
                                            const oar_tensor* linear_bias,
                                            const oar_tensor* calibration,
                                            const oar_prepared_head_options* options,
                                            oar_prepared_head** head);
OAR_API void oar_prepared_head_destroy(oar_prepared_head* head);

/* In the three calls below, `input` is [..., width]. Logits and `values` are float32, or float64 if
 * the input is, and `indices` are int64. An option's `axis` must be -1. */

/* `values` and `indices` are [..., k]. */
OAR_API oar_status oar_prepared_head_top_k(const oar_prepared_head* head,
                                           const oar_executor* executor, const oar_tensor* input,
                                           const oar_tensor* values, const oar_tensor* indices,
                                           const oar_top_k_options* options);
/* `indices` is [...]. */
OAR_API oar_status oar_prepared_head_sample(const oar_prepared_head* head,
                                            const oar_executor* executor, const oar_tensor* input,
                                            const oar_tensor* indices,
                                            const oar_sample_options* options);
/* The dense head, which reads the whole weight. `logits` is [..., classes]. */
OAR_API oar_status oar_prepared_head_logits(const oar_prepared_head* head,
                                            const oar_executor* executor, const oar_tensor* input,
                                            const oar_tensor* logits);

/* Start `stats` from OAR_PREPARED_HEAD_STATS_INIT. */
OAR_API oar_status oar_prepared_head_get_stats(const oar_prepared_head* head,
                                               oar_prepared_head_stats* stats);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_PREPARED_HEAD_H_ */
