// The softmax family. The host defines OP as one of these functions.

enum { kInput, kOutput, kSecondInput, kSecondOutput };
enum { kScale, kSign, kZeroMaskedRows };

INLINE void write_probabilities(const Call* call, Rows rows, Logits logits, V top, V factor) {
  const View output = view_of(call, rows, kOutput);
  FOR_CLASSES (j, rows) {
    WRITE(output, rows, j, exp_nonpositive(read_logits(logits, rows, j) - top) * factor);
  }
}

// The second input is the mask.
INLINE void softmax(const Call* call, Rows rows) {
  Logits logits = plain_logits(view_of(call, rows, kInput));
  logits.mask = view_of(call, rows, kSecondInput);
  logits.scale = number(call, kScale).s0;
  logits.sign = number(call, kSign).s0;
  const Statistics statistics = measure(call, rows, logits);
  const Mask zeros = integer(call, kZeroMaskedRows)
                         ? (statistics.max == -kInfinity) & (statistics.beyond_one >= 0)
                         : (Mask)0;
  write_probabilities(call, rows, logits, zero_if(zeros, statistics.max),
                      zero_if(zeros, over_sum(1, statistics)));
}

INLINE void log_softmax(const Call* call, Rows rows) {
  const Logits logits = plain_logits(view_of(call, rows, kInput));
  const View y = view_of(call, rows, kOutput);
  const Statistics statistics = measure(call, rows, logits);
  const V log_sum = log_sum_of(statistics);
  FOR_CLASSES (j, rows)
    WRITE(y, rows, j, (read_logits(logits, rows, j) - statistics.max) - log_sum);
}

INLINE void logsumexp(const Call* call, Rows rows) {
  const Statistics statistics = measure(call, rows, plain_logits(view_of(call, rows, kInput)));
  write_per_row(call, rows, kOutput, 0, statistics.max + log_one_plus(statistics.beyond_one));
}

// In the gradients, the second input is the upstream gradient.

// The second output is the mask's gradient.
INLINE void softmax_grad(const Call* call, Rows rows) {
  const View y = view_of(call, rows, kInput);
  const View upstream = view_of(call, rows, kSecondInput);
  const View grad_x = view_of(call, rows, kOutput);
  const View grad_mask = view_of(call, rows, kSecondOutput);
  Sum sum = {(V)0, (V)0};
  FOR_CLASSES (j, rows) ADD(sum, rows, j, weighted(READ(y, rows, j), READ(upstream, rows, j)));
  const V mean = row_sum(call, rows, sum);
  FOR_CLASSES (j, rows) {
    const V gradient = weighted(READ(y, rows, j), READ(upstream, rows, j) - mean);
    if (has(call, kOutput)) WRITE(grad_x, rows, j, gradient * number(call, kScale));
    if (has(call, kSecondOutput)) WRITE(grad_mask, rows, j, gradient);
  }
}

INLINE void log_softmax_grad(const Call* call, Rows rows) {
  const View y = view_of(call, rows, kInput);
  const View upstream = view_of(call, rows, kSecondInput);
  const View grad_x = view_of(call, rows, kOutput);
  Sum sum = {(V)0, (V)0};
  FOR_CLASSES (j, rows) ADD(sum, rows, j, READ(upstream, rows, j));
  const V total = row_sum(call, rows, sum);
  FOR_CLASSES (j, rows) {
    const ExpParts p = exp_parts(READ(y, rows, j));
    WRITE(grad_x, rows, j, probability_minus_target(p, -READ(upstream, rows, j), -total));
  }
}

INLINE void logsumexp_grad(const Call* call, Rows rows) {
  const Logits logits = plain_logits(view_of(call, rows, kInput));
  const Statistics statistics = measure(call, rows, logits);
  const V upstream = read_per_row(call, rows, kSecondInput, 0);
  write_probabilities(call, rows, logits, statistics.max, over_sum(upstream, statistics));
}

ROWS_KERNEL(OP)
