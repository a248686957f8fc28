// One work-group adds up the partial sums that another kernel's groups have left.

enum { kTotal, kDivisor };
enum { kPartialSums };

INLINE void total(const Call* call) {
  Sum sum = {(V)0, (V)0};
  for (int i = item(); i < integer(call, kPartialSums); i += group_size(call)) {
    add(&sum, zero_if(kLaneNumbers > 0, REAL_OF(call->scratch->partial_sums[i])));
  }
  const V result = group_sum(call, sum, true) / divisor_of(call, kDivisor);
  if (item() != 0) return;
  store_strided(data_of(call, kTotal), call->plan->operands[kTotal].type, 0, 0, 1, result);
}

KERNEL(total)
