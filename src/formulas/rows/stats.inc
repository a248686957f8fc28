// The statistics of a softmax row, and how those of its parts merge. See elementary.inc.
//
// Every device reduces a row, or any range of its classes, to a SoftmaxStats. How it orders the
// work is its own affair. Below, z is a logit, p its probability, and a its target weight: the
// factor of -log p in the loss. A logit's gap is max - z.

// A row whose maximum is infinite has no probabilities, so what depends on them is NaN.
template <class V>
OAR_FORMULA V nan_if_infinite(V max, V otherwise) {
  return select(abs(max) == kInfinity, V(kNaN), otherwise);
}

// Returns 0 when the weight is 0, even for a masked class, whose gap is infinite. It also drops a
// NaN gap, but that logit still makes the row NaN through the sum of exponentials.
template <class V>
OAR_FORMULA V weighted_gap(V weight, V gap) {
  return zero_if(weight == 0, weight * gap);
}

// What to subtract a logit from to get its gap. Where every class is masked the maximum is -inf,
// and starting from 0 instead makes the gaps +inf rather than NaN.
template <class V>
OAR_FORMULA V gap_origin(V max) {
  return zero_if(max == -kInfinity, max);
}

// Turns logits into log-probabilities. The two numbers stay apart because their sum would round
// away a small log_sum beside a large maximum.
template <class V>
struct Normaliser {
  V max = 0;
  V log_sum = 0;  // log Σ exp(z - max)

  OAR_FORMULA V log_p(V logit) const { return (logit - max) - log_sum; }
  OAR_FORMULA V logsumexp() const { return max + log_sum; }
};

// The defaults describe no classes at all, and a kernel leaves what it does not need at its
// default. A new statistic takes a field, and a term in `rebased` and in `+`.
template <class V>
struct SoftmaxStats {
  V max = -kInfinity;
  // Together these are Σ exp(z - max). Each maximum adds exp(0) = 1, which is kept out of the other
  // sum, or a confident row's tiny loss would be rounded away beside it.
  V maxima = 0;
  V others = 0;
  V exp_gap = 0;         // Σ exp(z - max) (max - z), for the entropy
  V exp_upstream = 0;    // Σ exp(z - max) u, where u is the upstream gradient of p
  V target_weight = 0;   // Σ a
  V target_gap = 0;      // Σ a (max - z)
  V argmax = kInfinity;  // the lowest class that has the maximum

  // What one logit adds to the first three sums. `e` is exp(logit - max), which kernels compute in
  // different ways.
  static OAR_FORMULA SoftmaxStats of_logit(V logit, V max, V e) {
    const V other = zero_if(logit == max, e);
    return {max, one_if(logit == max), other, weighted_gap(other, max - logit)};
  }

  OAR_FORMULA void add_target(V weight, V logit) {
    target_weight = target_weight + weight;
    target_gap = target_gap + weighted_gap(weight, gap_origin(max) - logit);
  }

  // The factor that turns exp(z - max) into exp(z - higher).
  OAR_FORMULA V rescaling(V higher) const {
    return exp_nonpositive(zero_if(max == higher, max - higher));
  }

  // The same classes, measured from a maximum that is no lower than their own.
  OAR_FORMULA SoftmaxStats rebased(V higher) const {
    const auto same = max == higher;
    const V rise = zero_if(same, higher - max);
    const V scale = rescaling(higher);
    return {higher,
            select(same, maxima, V(0)),
            select(same, others, sum() * scale),
            weighted(scale, exp_gap + weighted(sum(), rise)),
            weighted(scale, exp_upstream),
            target_weight,
            target_gap + zero_if(same, weighted(target_weight, rise)),
            select(same, argmax, V(kInfinity))};
  }

  // Both must be measured from the same maximum.
  OAR_FORMULA SoftmaxStats operator+(const SoftmaxStats& part) const {
    return {max,
            maxima + part.maxima,
            others + part.others,
            exp_gap + part.exp_gap,
            exp_upstream + part.exp_upstream,
            target_weight + part.target_weight,
            target_gap + part.target_gap,
            at_most(argmax, part.argmax)};
  }

  OAR_FORMULA V sum() const { return maxima + others; }
  // Even with an infinite maximum, max + log_sum() is the row's logsumexp.
  OAR_FORMULA V log_sum() const { return log_one_plus(others + at_least(maxima - 1, V(0))); }

  // These three are NaN for a row without probabilities.
  OAR_FORMULA Normaliser<V> normaliser() const { return {max, nan_if_infinite(max, log_sum())}; }
  OAR_FORMULA V entropy() const { return exp_gap / sum() + normaliser().log_sum; }
  // Multiplying exp(z - max) by this gives factor * p.
  OAR_FORMULA V over_sum(V factor) const { return nan_if_infinite(max, factor / sum()); }
};

// The simplest team that can merge a row's parts. In a larger one each thread visits some of the
// parts, and `max` and `sum` reduce over the threads.
struct OneThread {
  template <class Count, class Visit>
  OAR_FORMULA void for_each(Count parts, Visit visit) const {
    for (Count i = 0; i < parts; ++i) visit(i);
  }
  OAR_FORMULA auto max(auto own) const { return own; }
  OAR_FORMULA auto sum(auto own) const { return own; }
};

// Merges the statistics that read(0) to read(parts - 1) give. The row's maximum is found first, so
// that each part is rescaled, and so rounded, only once. A NaN maximum shows in `others`.
template <class V, class Count, class Read, class Threads = OneThread>
OAR_FORMULA SoftmaxStats<V> merge(Count parts, Read read, Threads team = {}) {
  V max = -kInfinity;
  team.for_each(parts, [&](Count i) { max = at_least(max, read(i).max); });
  SoftmaxStats<V> own = {.max = team.max(max)};
  team.for_each(parts, [&](Count i) { own = own + read(i).rebased(own.max); });
  return team.sum(own);
}
