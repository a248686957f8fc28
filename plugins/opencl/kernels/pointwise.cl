// The kernel of every pointwise op and of its _grad op. The host defines:
//   APPLY       the call of the formula, with `upstream`, `inputs[i]` and `number(call, i)`
//   INPUTS      how many it takes; an absent one is 1
//   GRADIENTS   how many it gives
//   DOMAINS     two bits for each input
//   IS_LOSS     whether the value may be summed, or wanted together with gradients

enum { kInputs = 0, kUpstream = 4, kDivisor, kValue, kGradients };
enum { kIsReduced = kMostNumbers - 1 };
enum { kAnything, kProbability, kZeroOrOne, kNonNegative };

#define FOR_EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

INLINE int domain_of(int input) { return DOMAINS >> (2 * input) & 3; }

INLINE Mask is_outside(int domain, V x) {
  if (domain == kProbability) return (x < 0) | (x > 1);
  return domain == kZeroOrOne ? (x != 0) & (x != 1) : x < 0;
}

INLINE Terms apply(const Call* call, V upstream, const V* inputs, bool value, int gradients) {
  Terms terms = APPLY;
  if (!value) terms.value = 0;
  FOR_EACH (i, 3)
    if (i >= gradients) terms.gradients[i] = 0;
  return terms;
}

// Each branch inlines the formula with constant flags, so the compiler drops the results that such
// a call does not need.
INLINE Terms wanted_terms(const Call* call, V upstream, const V* inputs) {
  const bool later_gradients =
      GRADIENTS > 1 && (has(call, kGradients + 1) || has(call, kGradients + 2));
  if (!has(call, kGradients) && !later_gradients) return apply(call, upstream, inputs, true, 0);
  if (!IS_LOSS) return apply(call, upstream, inputs, false, GRADIENTS);
  if (later_gradients) return apply(call, upstream, inputs, true, GRADIENTS);
  if (has(call, kUpstream)) return apply(call, upstream, inputs, false, 1);
  return apply(call, upstream, inputs, true, 1);
}

INLINE View line_of(const Call* call, long4 place, int operand) {
  const Layout* layout = &call->plan->operands[operand];
  return make_view(data_of(call, operand), line_offset(layout, place), layout->outer[0],
                   layout->outer[0], layout->type);
}

INLINE void pointwise(const Call* call) {
  const Plan* plan = call->plan;
  const bool is_reduced = IS_LOSS && integer(call, kIsReduced);
  const bool is_summed = is_reduced && !has(call, kUpstream);
  const V common_upstream =
      !is_reduced
          ? (V)1
          : divide_upstream(is_summed ? (V)1 : scalar(call, kUpstream), divisor_of(call, kDivisor));
  Sum sum = {(V)0, (V)0};

  // Locating a step takes integer divisions, so we do it only once for each line.
  const long end = end_step(call);
  for (long step = first_step(call) + item(); step < end;) {
    const long4 place = locate(plan, step);
    const long line_end = min(end, step - place.x + plan->steps_per_line);
    for (long j = place.x * LANES; step < line_end;
         step += group_size(call), j += group_size(call) * LANES) {
      const int lanes = (int)min(plan->sizes[0] - j, (long)LANES);
      V inputs[INPUTS];
      Mask bad = 0;
      FOR_EACH (i, INPUTS) {
        const View input = line_of(call, place, kInputs + i);
        inputs[i] = i == 0 ? load(input, j, lanes) : load_or(1, input, j, lanes);
        if (domain_of(i) == kAnything) continue;
        const Mask outside = is_outside(domain_of(i), inputs[i]);
        report(call, kInputs + i, input, j, lanes, outside);
        bad |= outside;
      }
      const V upstream = is_reduced
                             ? common_upstream
                             : load_or(common_upstream, line_of(call, place, kUpstream), j, lanes);
      const Terms terms = wanted_terms(call, upstream, inputs);
      const V value = nan_if(bad, terms.value);
      if (is_summed) add(&sum, zero_if(kLaneNumbers >= lanes, value));
      if (has(call, kValue)) store(line_of(call, place, kValue), j, lanes, value);
      FOR_EACH (i, GRADIENTS) {
        if (!has(call, kGradients + i)) continue;
        store(line_of(call, place, kGradients + i), j, lanes, nan_if(bad, terms.gradients[i]));
      }
    }
  }
#if IS_LOSS
  leave_partial_sum(call, sum, is_summed);
#endif
}

KERNEL(pointwise)
