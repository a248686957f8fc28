// Softmax cross-entropy. docs/ops.md defines the terms; a class's "target weight" is its a.
//
// The host defines FORWARD and FROM_SOFTMAX. With the second, the logits are probabilities.

typedef struct {
  Rows rows;
  Logits logits;
  Labels labels;
  View target;
  View weight;
  V max;
  V log_sum;
  V over_sum;
  V total_weight;
  V divisor;
  V z_divisor;
} Problem;

// Whether classes other than a label have target weights.
INLINE bool is_dense(const Call* call) {
  return !has_labels(call) || number(call, kSmoothing).s0 != 0;
}

// The target weights without the label's own part.
INLINE V dense_weight(const Call* call, const Problem* problem, long j) {
  V target_weight = number(call, kSmoothingPerClass);
  if (!has_labels(call)) {
    target_weight =
        mul_add(READ(problem->target, problem->rows, j), number(call, kKeep), target_weight);
  }
  return target_weight * READ_OR(1, problem->weight, problem->rows, j);
}

INLINE V label_weight(const Call* call, const Problem* problem) {
  return problem->labels.weight * number(call, kKeep);
}

// A target weight of 0 gives 0 even for a masked class. A NaN still reaches the loss, through
// log_sum.
INLINE V weighted_gap(V target_weight, V z, V top) {
  return zero_if(target_weight == 0, target_weight * (top - z));
}

// A sweep over no classes, which keeps the group's barriers in step.
INLINE Rows only_if(bool wanted, Rows rows) {
  if (!wanted) rows.end = 0;
  return rows;
}

// The same where the whole group agrees, and so need not reduce either.
INLINE Rows only_if_all(bool wanted, Rows rows) {
  if (!wanted) rows.team.size = 1, rows.team.member = 0;
  return only_if(wanted, rows);
}

INLINE bool is_all_ignored(const Call* call, const Problem* problem) {
  return !has(call, kSoftmax) && !any_lane(~problem->labels.ignored);
}

INLINE void find_statistics(const Call* call, Problem* problem) {
  // Saved statistics are 0 for ignored rows, through which the softmax's gradient still flows.
  const bool saved = !FORWARD && has(call, kStats) && (FROM_SOFTMAX || !has(call, kSoftmax));
  problem->max = problem->log_sum = problem->over_sum = 0;
#if !FROM_SOFTMAX
  const Rows rows = only_if_all(!saved, only_if(!is_all_ignored(call, problem), problem->rows));
  const Statistics statistics = measure(call, rows, problem->logits);
  problem->max = statistics.max;
  problem->log_sum = rows.classes == 0 ? (V)0 : log_sum_of(statistics);
  problem->over_sum = over_sum(1, statistics);
#endif
  if (saved) {
    problem->max = read_per_row(call, problem->rows, kStats, 0);
    problem->log_sum = read_per_row(call, problem->rows, kStats, 1);
  }
}

INLINE void find_total_weight(const Call* call, Problem* problem) {
  const bool varies = is_dense(call) && (!has_labels(call) || has(call, kWeight));
  const Rows rows = only_if_all(varies, problem->rows);
  Sum sum = {(V)0, (V)0};
  FOR_CLASSES (j, rows) ADD(sum, rows, j, dense_weight(call, problem, j));
  const V dense = row_sum(call, rows, sum);
  problem->total_weight = (varies ? dense : number(call, kSmoothing)) + label_weight(call, problem);
}

// The sum of a (max - z), in which nothing cancels, plus the sum of a times log_sum.
INLINE V find_loss(const Call* call, const Problem* problem) {
  V loss = problem->total_weight * problem->log_sum;
  if (has_labels(call) && problem->rows.leads && problem->rows.classes > 0) {
    const V x = read_at_class(problem->logits.raw, problem->rows, problem->labels.classes);
    loss +=
        weighted_gap(label_weight(call, problem), transformed(problem->logits, x), problem->max);
  }
  const Rows rows =
      only_if_all(is_dense(call), only_if(!is_all_ignored(call, problem), problem->rows));
  Sum gaps = {(V)0, (V)0};
  FOR_CLASSES (j, rows) {
    const V z = read_logits(problem->logits, rows, j);
    ADD(gaps, rows, j, weighted_gap(dense_weight(call, problem, j), z, problem->max));
  }
  loss += row_sum(call, rows, gaps);
  const V z_loss = number(call, kZLoss);
  const V logsumexp = problem->max + problem->log_sum;
  // The sum is divided by `divisor`, so this leaves the z-loss term divided by its own.
  const V ratio =
      problem->divisor == problem->z_divisor ? (V)1 : problem->divisor / problem->z_divisor;
  if (z_loss.s0 != 0) loss = mul_add(z_loss * ratio * logsumexp, logsumexp, loss);
  return nan_if(problem->labels.bad, zero_if(problem->labels.ignored, loss));
}

INLINE ExpParts probability(const Problem* problem, V z) {
  const ExpParts given = {z, (V)0};
  return FROM_SOFTMAX ? given : exp_parts((z - problem->max) - problem->log_sum);
}

INLINE V transformed_or_given(const Problem* problem, V x) {
  return FROM_SOFTMAX ? x : transformed(problem->logits, x);
}

// The softmax's upstream gradient, averaged under p.
INLINE V mean_softmax_upstream(const Call* call, const Problem* problem) {
  const Rows rows = only_if_all(has(call, kSoftmax), problem->rows);
  const View upstream = view_of(call, rows, kSoftmax);
  Sum sum = {(V)0, (V)0};
  FOR_CLASSES (j, rows) {
    const V z = transformed_or_given(problem, READ(problem->logits.raw, rows, j));
    ADD(sum, rows, j, weighted(value_of(probability(problem, z)), READ(upstream, rows, j)));
  }
  return row_sum(call, rows, sum);
}

// Every output that has a class axis, in one sweep.
INLINE void write_classes(const Call* call, const Problem* problem) {
  const V mean = FORWARD ? (V)0 : mean_softmax_upstream(call, problem);
  const Labels labels = problem->labels;
  const Rows rows =
      only_if(has(call, kGradLogits) || has(call, FORWARD ? kSoftmax : kGradTarget), problem->rows);
  const View softmax = view_of(call, rows, kSoftmax);
  const View grad_logits = view_of(call, rows, kGradLogits);
  const View grad_target = view_of(call, rows, kGradTarget);
  const V z_loss = number(call, kZLoss);
  const V z_factor = (z_loss + z_loss) * row_upstream(call, rows, problem->z_divisor);
  const V z_slope = z_loss.s0 == 0 ? (V)0 : z_factor * (problem->max + problem->log_sum);
  const V own_weight = label_weight(call, problem);
  const bool flows = !FORWARD && has(call, kSoftmax);
  const V upstream = nan_if(labels.bad, row_upstream(call, rows, problem->divisor));

  FOR_CLASSES (j, rows) {
    const V x = READ(problem->logits.raw, rows, j);
    const V z = transformed_or_given(problem, x);
    if (FORWARD && has(call, kSoftmax)) {
      const V p = exp_nonpositive(z - problem->max) * problem->over_sum;
      WRITE(softmax, rows, j, nan_if(labels.bad, p));
    }
    if (!FORWARD && !FROM_SOFTMAX && has(call, kGradTarget)) {
      const V factor = upstream * number(call, kKeep) * READ_OR(1, problem->weight, rows, j);
      WRITE(grad_target, rows, j, weighted(factor, (problem->max - z) + problem->log_sum));
    }
    if (!has(call, kGradLogits)) continue;
    const ExpParts p = probability(problem, z);
    V target_weight = zero_if(classes_at(rows, j) != labels.classes, own_weight);
    if (is_dense(call)) target_weight += dense_weight(call, problem, j);
    V gradient = upstream * probability_minus_target(p, target_weight, problem->total_weight);
    gradient = mul_add(value_of(p), z_slope, gradient);
    if (flows) {
      gradient =
          zero_if(labels.ignored, gradient) + weighted(value_of(p), READ(softmax, rows, j) - mean);
    }
    gradient = chained(problem->logits, x, gradient);
    WRITE(grad_logits, rows, j, flows ? gradient : zero_if(labels.ignored, gradient));
  }
}

INLINE void cross_entropy(const Call* call) {
  const V divisor = divisor_of(call, kDivisor);
  Sum losses = {(V)0, (V)0};
  FOR_STEPS (step, call) {
    const Rows rows = rows_at(call, step);
    Problem problem;
    problem.rows = rows;
    problem.divisor = divisor;
    problem.z_divisor = integer(call, kCountsRows) ? (V)REAL_OF(call->scratch->kept_rows) : divisor;
    problem.logits = plain_logits(view_of(call, rows, kLogits));
    problem.logits.scale = number(call, kScale).s0;
    problem.logits.cap = FROM_SOFTMAX ? 0 : number(call, kCap).s0;
    problem.logits.gain = number(call, kGain).s0;
    problem.labels = read_labels(call, rows, true);
    problem.target = view_of(call, rows, kTarget);
    problem.weight = view_of(call, rows, kWeight);
    find_statistics(call, &problem);
    find_total_weight(call, &problem);
#if FORWARD
    put_loss(call, rows, find_loss(call, &problem), &losses);
    for (int which = 0; which < 2 && has(call, kStats); ++which) {
      const V value = nan_if(problem.labels.bad, which == 0 ? problem.max : problem.log_sum);
      write_per_row(call, rows, kStats, which, zero_if(problem.labels.ignored, value));
    }
#endif
    write_classes(call, &problem);
  }
#if FORWARD
  leave_losses(call, losses);
#endif
}

KERNEL(cross_entropy)
