// Sums the weights of the labels that are not ignored, which a mean divides by.

INLINE void kept_weight(const Call* call) {
  Sum sum = {(V)0, (V)0};
  FOR_STEPS (step, call) {
    const Rows rows = rows_at(call, step);
    add_per_row(&sum, rows, read_labels(call, rows, true).weight);
  }
  leave_partial_sum(call, sum, true);
}

KERNEL(kept_weight)
