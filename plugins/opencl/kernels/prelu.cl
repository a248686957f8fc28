// The gradient of prelu's weight, as a row reduction (see rows.cl). Each row holds the terms of one
// weight. Its "classes" are the innermost summed dimension, and its "repeats" are the other summed
// dimensions.

enum { kX, kUpstream, kGradWeight, kRepeatsOfX, kRepeatsOfUpstream };
enum { kRepeats, kRepeatSizes };

INLINE View repeat_of(const Call* call, View view, int strides, long4 place) {
  view.at += line_offset(&call->plan->operands[strides], place);
  return view;
}

INLINE void prelu_weight_gradient(const Call* call, Rows rows) {
  const View x = view_of(call, rows, kX);
  const View upstream = view_of(call, rows, kUpstream);
  const int width = rows.team.along ? LANES : 1;
  const long vectors = (rows.end + width - 1) / width;
  Sum sum = {(V)0, (V)0};
  for (long i = rows.team.member; i < vectors * integer(call, kRepeats); i += rows.team.size) {
    long4 place = 0;
    long rest = i;
    const long j = split_off(&rest, vectors) * width;
    place.y = split_off(&rest, integer(call, kRepeatSizes));
    place.z = split_off(&rest, integer(call, kRepeatSizes + 1));
    place.w = rest;
    ADD(sum, rows, j,
        prelu_weight_term(1, READ(repeat_of(call, x, kRepeatsOfX, place), rows, j),
                          READ(repeat_of(call, upstream, kRepeatsOfUpstream, place), rows, j))
            .value);
  }
  write_per_row(call, rows, kGradWeight, 0, row_sum(call, rows, sum));
}

ROWS_KERNEL(prelu_weight_gradient)
