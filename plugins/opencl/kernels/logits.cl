// Logits with their transforms applied, and the statistics that turn them into probabilities.

// Infinities pass the scale and the cap unchanged, so that a masked class stays masked.
typedef struct {
  View raw;
  View mask;
  real scale;
  real cap;   // 0: none
  real gain;  // scale / cap
  real sign;  // multiplies infinities too
} Logits;

INLINE Logits plain_logits(View raw) {
  const Logits logits = {raw, make_view(0, 0, 0, 0, kAbsent), 1, 0, 0, 1};
  return logits;
}

// Out of line, so that tanh is compiled once and not once for each pass over the row.
OUT_OF_LINE V capped(V x, real gain, real cap) { return cap * hyperbolic_tangent(x * gain); }

INLINE V transformed(Logits logits, V x) {
  if (logits.cap != 0) return is_infinite(x) ? x : capped(x, logits.gain, logits.cap);
  if (logits.scale != 1) return is_infinite(x) ? x : x * logits.scale;
  return x;
}

// The chain rule: turns a gradient for the transformed logit into one for x. The slope of tanh is
// computed from an exponential, because 1 - tanh^2 would cancel near the cap.
INLINE V chained(Logits logits, V x, V gradient) {
  if (logits.cap == 0) return gradient * logits.scale;
  const V e = zero_if(is_infinite(x), exp_nonpositive(fabs(x * logits.gain) * -2));
  return gradient * (logits.scale * ((e * 4) / ((e + 1) * (e + 1))));
}

INLINE V read_logits(Logits logits, Rows rows, long j) {
  const V z = transformed(logits, READ(logits.raw, rows, j) * logits.sign);
  if (logits.mask.type == kAbsent) return z;
  const V mask = READ(logits.mask, rows, j);
  return logits.mask.type == kBool ? (mask == 0 ? (V)-kInfinity : z) : z + mask;
}

// A row's softmax statistics. Compute log p as (z - max) - log_sum, in that order: in max +
// log_sum, a large max would round log_sum away.
typedef struct {
  V max;
  // The sum of exp(z - max), minus 1. Leaving out the maximum's 1 keeps the tiny loss of a
  // confident prediction from being rounded away.
  V beyond_one;
} Statistics;

INLINE Statistics measure(const Call* call, Rows rows, Logits logits) {
  V top = -kInfinity;
  FOR_CLASSES (j, rows) top = at_least(top, read_logits(logits, rows, j));
  top = fold(call, rows.team, top, true);

  // Each maximum adds exp(0) = 1, and exactly one of those must stay out of the sum. Each lane of
  // each work-item leaves out the first that it meets. We count them, and add back all but one.
  Sum others = {(V)0, (V)0};
  Mask has_max = 0;
  FOR_CLASSES (j, rows) {
    const V z = read_logits(logits, rows, j);
    const Mask is_max = (z == top) & ~spare_at(rows, j);
    ADD(others, rows, j, is_max ? one_if(has_max) : exp_nonpositive(z - top));
    has_max |= is_max;
  }
  const V maxima = fold(call, rows.team, one_if(has_max), false);
  const Statistics statistics = {top, row_sum(call, rows, others) + at_least(maxima - 1, 0)};
  return statistics;
}

// A row whose maximum is infinite has no probabilities.
INLINE V log_sum_of(Statistics statistics) {
  return nan_if(is_infinite(statistics.max), log_one_plus(statistics.beyond_one));
}

// Returns factor / sum. Multiplying that by exp(z - max) gives factor * p.
INLINE V over_sum(V factor, Statistics statistics) {
  return nan_if(is_infinite(statistics.max), factor / (statistics.beyond_one + 1));
}

// Returns p * total - target_weight, where the target weights sum to `total`. If one class has all
// of the target weight and nearly all of p, the leading terms cancel exactly and the small
// remainder keeps its precision.
INLINE V probability_minus_target(ExpParts p, V target_weight, V total) {
  const V near_one = mul_add(p.excess, total, total - target_weight);
  return p.power == 1 ? near_one : mul_add(value_of(p), total, -target_weight);
}
