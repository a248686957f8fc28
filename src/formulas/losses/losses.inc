// The parts of binary cross-entropy, which binary_losses.inc puts together. See elementary.inc.

// ---- Binary cross-entropy on probabilities ----

inline constexpr double kLogFloor = -100;

// The floor lies among f32's subnormals, which a boost makes normal. 2^-116 is below the floor.
inline constexpr int kLogBoost = 30;

template <class V>
OAR_FORMULA V boosted_probability(V p) {
  return at_least(p * (1 << kLogBoost), V(0x1p-116));
}

template <class V>
OAR_FORMULA V floored_log(V p) {
  return at_least(log_normal<kLogBoost>(boosted_probability(p)), V(kLogFloor));
}

template <class V>
OAR_FORMULA V floored_log_of_complement(V p) {
  return select(p == 1, V(kLogFloor), log_one_plus(-p));
}

template <class V>
OAR_FORMULA V binary_cross_entropy(V p, V target, V weight) {
  const V log_likelihood =
      mul_add(target, floored_log(p), (1 - target) * floored_log_of_complement(p));
  return negated_mul_add(weight, log_likelihood, V(0));  // 0, never -0
}

// The same bits for a label of 0 or 1, from one logarithm: that of `term + offset`.
template <class V>
OAR_FORMULA V binary_cross_entropy_of_label(V p, V label, V weight) {
  const V term = select(label == 0, -p, boosted_probability(p));
  const V offset = 1 - label;
  const Binade<V> binade = nearest_binade(term + offset);
  const V f = mul_add(term, binade.inverse, mul_add(offset, binade.inverse, V(-1)));
  const V log = at_least(finish_log(mul_add(label, V(-kLogBoost), binade.k), f), V(kLogFloor));
  return negated_mul_add(weight, select(term == -1, V(kLogFloor), log), V(0));
}

template <class V>
OAR_FORMULA V binary_cross_entropy_grad(V upstream, V p, V target, V weight) {
  return upstream * weight * ((p - target) / at_least(p * (1 - p), V(1e-12)));
}

template <class V>
OAR_FORMULA V binary_cross_entropy_target_grad(V upstream, V p, V /*target*/, V weight) {
  return upstream * weight * (floored_log_of_complement(p) - floored_log(p));
}

// ---- Binary cross-entropy on logits: negative softplus(x) + positive softplus(-x) ----

template <class V>
struct ClassWeights {
  V negative;
  V positive;
};

template <class V>
OAR_FORMULA ClassWeights<V> class_weights(V target, V weight, V pos_weight) {
  return {weight * (1 - target), weight * pos_weight * target};
}

// negative softplus(x) + positive softplus(-x).
template <class V>
OAR_FORMULA V softplus_pair(V x, ClassWeights<V> w) {
  const V slope = select(x > 0, w.negative, w.positive);
  return mul_add(w.negative + w.positive, softplus_excess(x), zero_if(slope == 0, slope * abs(x)));
}

// negative sigmoid(x) - positive sigmoid(-x). sigmoid(x) - target would cancel when confident.
template <class V>
OAR_FORMULA V softplus_pair_slope(V x, ClassWeights<V> w) {
  const V e = exp_nonpositive(negative_abs(x));
  return select(x < 0, mul_add(w.negative, e, -w.positive),
                negated_mul_add(w.positive, e, w.negative)) /
         (e + 1);
}

// `ignored` is NaN, which equals nothing, if no target is ignored.
template <class V>
OAR_FORMULA V logistic_loss(V x, V target, V weight, V pos_weight, V ignored) {
  return zero_if(target == ignored, softplus_pair(x, class_weights(target, weight, pos_weight)));
}

template <class V>
OAR_FORMULA V logistic_loss_grad(V upstream, V x, V target, V weight, V pos_weight, V ignored) {
  const V slope = softplus_pair_slope(x, class_weights(target, weight, pos_weight));
  return zero_if(target == ignored, upstream * slope);
}

// The same without options, as most calls are.
template <class V>
OAR_FORMULA V plain_logistic_loss(V x, V target) {
  const V slope = one_if(x > 0) - target;
  return zero_if(slope == 0, slope * x) + softplus_excess(x);
}

template <class V>
OAR_FORMULA V plain_logistic_loss_grad(V upstream, V x, V target) {
  return upstream * softplus_pair_slope(x, ClassWeights<V>{1 - target, target});
}

template <class V>
OAR_FORMULA V logistic_loss_target_grad(V upstream, V x, V target, V weight, V pos_weight,
                                        V ignored) {
  const V factor = upstream * weight;
  return zero_if(target == ignored,
                 softplus_pair(x, ClassWeights<V>{-factor, factor * pos_weight}));
}

template <class V>
OAR_FORMULA V is_kept(V target, V ignored) {
  return zero_if(target == ignored, V(1));
}
