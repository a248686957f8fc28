// The losses of the difference between x and its target. See loss_catalogue.inc.

template <class V>
OAR_FORMULA LossTerms<V> terms_of_difference(V loss, V gradient) {
  return {loss, {gradient, -gradient}};
}

struct MseLoss : LossForm<2, 2> {
  static constexpr const char* kOp = "mse_loss";
  static bool applies(const LossCall& call) { return !call.has_optional_input; }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target) {
    const V d = x - target;
    return terms_of_difference(d * d, weighted(upstream, d + d));
  }
};

struct L1Loss : LossForm<2, 2> {
  static constexpr const char* kOp = "l1_loss";
  static bool applies(const LossCall& call) { return !call.has_optional_input; }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target) {
    const V d = x - target;
    const V size = abs(d);
    return terms_of_difference(size, upstream * with_sign_of(d, select(size > 0, V(1), size)));
  }
};

struct SmoothL1Loss : LossForm<2, 2, 1> {
  static constexpr const char* kOp = "smooth_l1_loss";
  static Constants constants(const LossCall& call) {
    return {call.as<oar_smooth_l1_loss_options>().beta};
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target, V beta) {
    const V d = x - target;
    // abs: a beta of -0 is 0.
    const V slope = zero_if(d == 0, at_most(at_least(d / abs(beta), V(-1)), V(1)));
    return terms_of_difference(slope * mul_add(slope, beta * -0.5, d), upstream * slope);
  }
};

struct HuberLoss : LossForm<2, 2, 1> {
  static constexpr const char* kOp = "huber_loss";
  static bool applies(const LossCall& call) { return !call.has_optional_input; }
  static Constants constants(const LossCall& call) {
    return {call.as<oar_huber_loss_options>().delta};
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target, V delta) {
    const V d = x - target;
    const V slope = at_most(at_least(d, -delta), delta);
    return terms_of_difference(slope * mul_add(slope, V(-0.5), d), upstream * slope);
  }
};
