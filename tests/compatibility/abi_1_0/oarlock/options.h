/* The options of each op. Start from the struct's _INIT macro, which holds the defaults, or pass
 * NULL for all of them. An op and its _grad op take the same options.
 *
 * Later releases only append fields, and `struct_size` tells which ones a caller knows. */
#ifndef OARLOCK_OPTIONS_H_
#define OARLOCK_OPTIONS_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>

/* Every field is 8 bytes wide, so that no struct has padding for a later field to hide in. */

enum { OAR_REDUCTION_NONE = 0, OAR_REDUCTION_SUM = 1, OAR_REDUCTION_MEAN = 2 };
enum { OAR_GELU_EXACT = 0, OAR_GELU_TANH = 1 };
enum { OAR_MASKED_ROWS_NAN = 0, OAR_MASKED_ROWS_ZERO = 1 };

typedef struct oar_gelu_options {
  size_t struct_size;
  int64_t approximate; /* OAR_GELU_* */
} oar_gelu_options;

#define OAR_GELU_OPTIONS_INIT \
  { sizeof(oar_gelu_options), OAR_GELU_EXACT }

typedef struct oar_softmax_options {
  size_t struct_size;
  int64_t axis;
  double scale;        /* multiplies the input, before the mask */
  int64_t masked_rows; /* OAR_MASKED_ROWS_*: the result for a row of only -inf */
} oar_softmax_options;

#define OAR_SOFTMAX_OPTIONS_INIT \
  { sizeof(oar_softmax_options), -1, 1.0, OAR_MASKED_ROWS_NAN }

typedef struct oar_log_softmax_options {
  size_t struct_size;
  int64_t axis;
} oar_log_softmax_options;

#define OAR_LOG_SOFTMAX_OPTIONS_INIT \
  { sizeof(oar_log_softmax_options), -1 }

typedef struct oar_logsumexp_options {
  size_t struct_size;
  int64_t axis;
  int64_t keepdims; /* 1: the result keeps the axis, with size 1 */
} oar_logsumexp_options;

#define OAR_LOGSUMEXP_OPTIONS_INIT \
  { sizeof(oar_logsumexp_options), -1, 0 }

typedef struct oar_cross_entropy_options {
  size_t struct_size;
  int64_t axis;           /* the class axis */
  int64_t ignore_index;   /* rows with this label have loss and gradient 0 */
  int64_t reduction;      /* OAR_REDUCTION_* */
  double label_smoothing; /* in [0, 1] */
  double logit_scale;     /* multiplies the logits */
  double softcap;         /* then softcap * tanh(logits / softcap); 0: none */
  double z_loss;          /* adds z_loss * logsumexp^2 for each kept row */
  double divisor;         /* what the mean divides by; 0: the kept rows' weights */
} oar_cross_entropy_options;

#define OAR_CROSS_ENTROPY_OPTIONS_INIT \
  { sizeof(oar_cross_entropy_options), -1, -100, OAR_REDUCTION_MEAN, 0.0, 1.0, 0.0, 0.0, 0.0 }

/* For the elementwise losses that have no option but the reduction. */
typedef struct oar_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
} oar_loss_options;

#define OAR_LOSS_OPTIONS_INIT \
  { sizeof(oar_loss_options), OAR_REDUCTION_MEAN }

typedef struct oar_binary_cross_entropy_with_logits_options {
  size_t struct_size;
  int64_t reduction;   /* OAR_REDUCTION_* */
  double ignore_value; /* elements with this target count as absent; NaN: none */
} oar_binary_cross_entropy_with_logits_options;

#define OAR_BINARY_CROSS_ENTROPY_WITH_LOGITS_OPTIONS_INIT \
  { sizeof(oar_binary_cross_entropy_with_logits_options), OAR_REDUCTION_MEAN, NAN }

/* The head's ops take `scratch_bytes`, the most workspace that they ask for; 0 is the device's
 * default, 64 MiB on the cpu. Where one chunk of tokens needs more, they ask for that. A
 * grad_linear_weight that is not dense rows of f32 (f64 for an f64 input) adds such a copy. */

/* The other fields are those of oar_cross_entropy_options. */
typedef struct oar_linear_cross_entropy_options {
  size_t struct_size;
  int64_t ignore_index;
  int64_t reduction;
  double label_smoothing;
  double logit_scale;
  double softcap;
  double z_loss;
  double divisor;
  int64_t scratch_bytes;
  /* Allows an unbiased estimate of the gradients, in which probabilities below this are sampled;
   * 0: exact. The loss is exact either way. See docs/sampling.md. */
  double gradient_sampling;
  int64_t seed; /* of that sampling: give each step its own */
} oar_linear_cross_entropy_options;

#define OAR_LINEAR_CROSS_ENTROPY_OPTIONS_INIT                                                    \
  {                                                                                              \
    sizeof(oar_linear_cross_entropy_options), -100, OAR_REDUCTION_MEAN, 0.0, 1.0, 0.0, 0.0, 0.0, \
        0, 0.0, 0                                                                                \
  }

typedef struct oar_token_scores_options {
  size_t struct_size;
  int64_t ignore_index; /* tokens with this label have the scores 0, 0 and -1 */
  double logit_scale;   /* multiplies the logits */
  double softcap;       /* then softcap * tanh(logits / softcap); 0: none */
  int64_t scratch_bytes;
} oar_token_scores_options;

#define OAR_TOKEN_SCORES_OPTIONS_INIT \
  { sizeof(oar_token_scores_options), -100, 1.0, 0.0, 0 }

typedef struct oar_linear_kl_div_options {
  size_t struct_size;
  double temperature; /* divides the student's and the teacher's logits */
  int64_t reduction;  /* OAR_REDUCTION_* */
  int64_t scratch_bytes;
} oar_linear_kl_div_options;

#define OAR_LINEAR_KL_DIV_OPTIONS_INIT \
  { sizeof(oar_linear_kl_div_options), 1.0, OAR_REDUCTION_MEAN, 0 }

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_OPTIONS_H_ */
