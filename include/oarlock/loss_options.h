/* The options of the losses in <oarlock/losses.h>. <oarlock/options.h> gives the rules for them,
 * and has oar_loss_options and those of binary cross-entropy. */
#ifndef OARLOCK_LOSS_OPTIONS_H_
#define OARLOCK_LOSS_OPTIONS_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/options.h>

/* For kl_div alone: the sum, over the first size of x. */
enum { OAR_REDUCTION_BATCHMEAN = 3 };

typedef struct oar_smooth_l1_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
  double beta;       /* where it turns from square to linear; 0 gives l1_loss */
} oar_smooth_l1_loss_options;

#define OAR_SMOOTH_L1_LOSS_OPTIONS_INIT \
  { sizeof(oar_smooth_l1_loss_options), OAR_REDUCTION_MEAN, 1.0 }

typedef struct oar_huber_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
  double delta;      /* where it turns from square to linear; positive */
} oar_huber_loss_options;

#define OAR_HUBER_LOSS_OPTIONS_INIT \
  { sizeof(oar_huber_loss_options), OAR_REDUCTION_MEAN, 1.0 }

typedef struct oar_hinge_embedding_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
  double margin;
} oar_hinge_embedding_loss_options;

#define OAR_HINGE_EMBEDDING_LOSS_OPTIONS_INIT \
  { sizeof(oar_hinge_embedding_loss_options), OAR_REDUCTION_MEAN, 1.0 }

typedef struct oar_margin_ranking_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
  double margin;
} oar_margin_ranking_loss_options;

#define OAR_MARGIN_RANKING_LOSS_OPTIONS_INIT \
  { sizeof(oar_margin_ranking_loss_options), OAR_REDUCTION_MEAN, 0.0 }

typedef struct oar_kl_div_options {
  size_t struct_size;
  int64_t reduction;  /* OAR_REDUCTION_* */
  int64_t log_target; /* 1: the target holds log-probabilities, as x does */
} oar_kl_div_options;

#define OAR_KL_DIV_OPTIONS_INIT \
  { sizeof(oar_kl_div_options), OAR_REDUCTION_MEAN, 0 }

typedef struct oar_poisson_nll_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
  int64_t log_input; /* 1: x is the log of the rate; 0: the rate */
  int64_t full;      /* 1: add Stirling's approximation of log(target!) */
  double eps;        /* added to a rate before its log is taken */
} oar_poisson_nll_loss_options;

#define OAR_POISSON_NLL_LOSS_OPTIONS_INIT \
  { sizeof(oar_poisson_nll_loss_options), OAR_REDUCTION_MEAN, 1, 0, 1e-8 }

typedef struct oar_gaussian_nll_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
  int64_t full;      /* 1: add log(2 pi) / 2 */
  double eps;        /* the least variance */
} oar_gaussian_nll_loss_options;

#define OAR_GAUSSIAN_NLL_LOSS_OPTIONS_INIT \
  { sizeof(oar_gaussian_nll_loss_options), OAR_REDUCTION_MEAN, 0, 1e-6 }

typedef struct oar_sigmoid_focal_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
  double alpha;      /* the positive class's weight, at most 1; negative: both weigh 1 */
  double gamma;      /* 0 or more */
} oar_sigmoid_focal_loss_options;

#define OAR_SIGMOID_FOCAL_LOSS_OPTIONS_INIT \
  { sizeof(oar_sigmoid_focal_loss_options), OAR_REDUCTION_NONE, 0.25, 2.0 }

typedef struct oar_log_loss_options {
  size_t struct_size;
  int64_t reduction; /* OAR_REDUCTION_* */
  double epsilon;    /* added to each probability before its log is taken */
} oar_log_loss_options;

#define OAR_LOG_LOSS_OPTIONS_INIT \
  { sizeof(oar_log_loss_options), OAR_REDUCTION_NONE, 1e-4 }

typedef struct oar_nll_loss_options {
  size_t struct_size;
  int64_t axis;         /* the class axis */
  int64_t ignore_index; /* rows with this label have loss and gradient 0 */
  int64_t reduction;    /* OAR_REDUCTION_* */
  double divisor;       /* what the mean divides by; 0: the kept rows' weights */
} oar_nll_loss_options;

#define OAR_NLL_LOSS_OPTIONS_INIT \
  { sizeof(oar_nll_loss_options), -1, -100, OAR_REDUCTION_MEAN, 0.0 }

typedef struct oar_multi_margin_loss_options {
  size_t struct_size;
  int64_t axis;      /* the class axis */
  int64_t reduction; /* OAR_REDUCTION_* */
  int64_t p;         /* the power, 1 to 64 */
  double margin;
} oar_multi_margin_loss_options;

#define OAR_MULTI_MARGIN_LOSS_OPTIONS_INIT \
  { sizeof(oar_multi_margin_loss_options), -1, OAR_REDUCTION_MEAN, 1, 1.0 }

typedef struct oar_multilabel_soft_margin_loss_options {
  size_t struct_size;
  int64_t axis;      /* the class axis */
  int64_t reduction; /* OAR_REDUCTION_* */
} oar_multilabel_soft_margin_loss_options;

#define OAR_MULTILABEL_SOFT_MARGIN_LOSS_OPTIONS_INIT \
  { sizeof(oar_multilabel_soft_margin_loss_options), -1, OAR_REDUCTION_MEAN }

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_LOSS_OPTIONS_H_ */
