// The losses that ask for a margin. See loss_catalogue.inc.

// The slope of relu: 1, 0 or NaN.
template <class V>
OAR_FORMULA V is_short(V shortfall) {
  return relu_grad(V(1), shortfall);
}

struct HingeLoss : LossForm<2, 1> {
  static constexpr const char* kOp = "hinge_loss";
  static constexpr InputRange kSecondRange = InputRange::kZeroOrOne;

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V label) {
    const V slope = mul_add(label, V(-2), V(1));
    const V loss = relu(mul_add(slope, x, V(1)));
    return {loss, {weighted(relu_grad(slope, loss), upstream)}};
  }
};

struct HingeEmbeddingLoss : LossForm<2, 1, 1> {
  static constexpr const char* kOp = "hinge_embedding_loss";
  static Constants constants(const LossCall& call) {
    return {call.as<oar_hinge_embedding_loss_options>().margin};
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V label, V margin) {
    const V shortfall = zero_if(label == 1, relu(margin - x));
    const V loss = keeping_nan(label, zero_if(label == -1, x) + shortfall);
    const V slope = keeping_nan(loss, zero_if(label == -1, V(1)) - one_if(shortfall > 0));
    return {loss, {weighted(slope, upstream)}};
  }
};

struct MarginRankingLoss : LossForm<3, 3, 1> {
  static constexpr const char* kOp = "margin_ranking_loss";
  static Constants constants(const LossCall& call) {
    return {call.as<oar_margin_ranking_loss_options>().margin};
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V other, V label, V margin) {
    const V lag = other - x;
    const V loss = relu(margin + weighted(label, lag));
    const V pull = weighted(is_short(loss), upstream);
    return {loss, {-(pull * label), pull * label, weighted(pull, lag)}};
  }
};

struct SoftMarginLoss : LossForm<2, 2> {
  static constexpr const char* kOp = "soft_margin_loss";

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V label) {
    const V z = -weighted(label, x);
    const V pull = -(upstream * sigmoid(z));
    return {relu(z) + softplus_excess(z), {pull * label, weighted(pull, x)}};
  }
};

// One wrong class's term in multi_margin_loss, shortfall^p, and its slope over p. `p` is the same
// for a whole call.
template <class V>
OAR_FORMULA Pair<V> multi_margin_term(V x, V x_of_label, V margin, int p) {
  const V shortfall = relu((x - x_of_label) + margin);
  if (p == 1) return {shortfall, is_short(shortfall)};
  V slope = shortfall;
  for (int power = 2; power < p; ++power) slope = slope * shortfall;
  return {slope * shortfall, slope};
}
