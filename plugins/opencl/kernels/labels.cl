// Class labels, and the operands and options of the losses that take them.

enum {
  kLogits,
  kTarget,
  kWeight,
  kDivisor,
  kUpstream,
  kStats,
  kSoftmax,  // in a gradient op, the softmax's upstream gradient
  kLoss,
  kGradLogits,
  kGradTarget
};
enum {
  kIgnoreIndex,
  kKeep,
  kSmoothing,
  kSmoothingPerClass,
  kScale,
  kCap,
  kGain,
  kZLoss,
  kCountsRows
};
enum { kMargin = 1, kPower };

typedef struct {
  Mask classes;  // 0 where ignored or bad
  Mask ignored;
  Mask bad;
  V weight;  // 0 where ignored or bad
} Labels;

INLINE bool has_labels(const Call* call) { return call->plan->operands[kTarget].type >= kI64; }

// Reads each row's element at the class given for that row.
INLINE V read_at_class(View view, Rows rows, Mask classes) {
  const Longs first = lane_offsets(view.at, view.lane_step, rows.count);
  return gather(view.data, view.type, first + WIDE(convert_long)(classes) * view.step);
}

INLINE Labels read_labels(const Call* call, Rows rows, bool may_ignore) {
  Labels labels = {(Mask)0, (Mask)0, (Mask)0, (V)0};
  if (!has_labels(call)) return labels;
  const View target = view_of(call, rows, kTarget);
  const Longs given = gather_integers(target.data, target.type,
                                      lane_offsets(target.at, target.lane_step, rows.count));
  if (may_ignore) labels.ignored = convert_Mask(given == integer(call, kIgnoreIndex));
  labels.bad = convert_Mask((given < 0) | (given >= rows.classes)) & ~labels.ignored;
  if (rows.leads) report(call, kTarget, target, 0, rows.count, labels.bad);
  const Mask unused = labels.ignored | labels.bad;
  labels.classes = convert_Mask(given) & ~unused;
  const bool has_weights = has(call, kWeight) && rows.classes > 0;
  labels.weight = zero_if(
      unused,
      has_weights ? read_at_class(view_of(call, rows, kWeight), rows, labels.classes) : (V)1);
  return labels;
}

// The upstream gradient of each row's loss, over the divisor. A forward op uses an upstream of 1.
INLINE V row_upstream(const Call* call, Rows rows, V divisor) {
  return divide_upstream(has(call, kUpstream) ? read_per_row(call, rows, kUpstream, 0) : (V)1,
                         divisor);
}

// Adds the rows' losses to the running sum, and stores them if kLoss is present. For a forward op
// with a reduction, the host leaves kLoss out and uses the sum.
INLINE void put_loss(const Call* call, Rows rows, V loss, Sum* losses) {
  add_per_row(losses, rows, loss);
  if (has(call, kLoss)) write_per_row(call, rows, kLoss, 0, loss);
}

INLINE void leave_losses(const Call* call, Sum losses) {
  leave_partial_sum(call, losses, !has(call, kLoss) && !has(call, kUpstream));
}
