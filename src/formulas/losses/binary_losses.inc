// Binary cross-entropy, and the focal loss that is built on it. See loss_catalogue.inc.

struct BinaryCrossEntropy : LossForm<3, 2> {
  static constexpr const char* kOp = "binary_cross_entropy";
  static constexpr InputRange kFirstRange = InputRange::kProbability;
  static constexpr InputRange kSecondRange = InputRange::kProbability;

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V p, V target, V weight) {
    return {binary_cross_entropy(p, target, weight),
            {binary_cross_entropy_grad(upstream, p, target, weight),
             binary_cross_entropy_target_grad(upstream, p, target, weight)}};
  }

  struct ForHardLabels : LossForm<3, 1> {
    template <class V>
    static OAR_FORMULA LossTerms<V> apply(V upstream, V p, V label, V weight) {
      return {binary_cross_entropy_of_label(p, label, weight),
              {binary_cross_entropy_grad(upstream, p, label, weight)}};
    }
  };
};

// The option as an element of the target would hold it, or NaN for none.
inline double ignored_target(const LossCall& call) {
  const double value = call.as<oar_binary_cross_entropy_with_logits_options>().ignore_value;
  const oar_dtype type = call.target_type;
  if (type.bits == 64 || value == 0 || std::isnan(value)) return value;
  const bool is_f16 = type.bits == 16 && type.code == OAR_F16.code;
  const int fraction_bits = type.bits == 32 ? 23 : (is_f16 ? 10 : 7);
  const int lowest_exponent = is_f16 ? -14 : -126;
  const int exponent = std::ilogb(value) < lowest_exponent ? lowest_exponent : std::ilogb(value);
  // remainder() is exact and rounds ties to even, whatever the caller's floating-point mode.
  const double rounded = value - std::remainder(value, std::ldexp(1.0, exponent - fraction_bits));
  return std::ilogb(rounded) > 1 - lowest_exponent ? value * kInfinity : rounded;
}

// Without options, as most calls are.
struct PlainLogisticLoss : LossForm<2, 2> {
  static constexpr const char* kOp = "binary_cross_entropy_with_logits";
  static bool applies(const LossCall& call) {
    return !call.has_optional_input && std::isnan(ignored_target(call));
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target) {
    return {plain_logistic_loss(x, target),
            {plain_logistic_loss_grad(upstream, x, target), -weighted(upstream, x)}};
  }
};

struct LogisticLoss : LossForm<4, 2, 1> {
  static constexpr const char* kOp = "binary_cross_entropy_with_logits";
  static constexpr bool kHasDivisorTerm = true;
  static bool applies(const LossCall& call) { return !PlainLogisticLoss::applies(call); }
  static Constants constants(const LossCall& call) { return {ignored_target(call)}; }
  static bool divisor_terms_differ(const LossCall& call) {
    return !std::isnan(ignored_target(call));
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target, V weight, V pos_weight,
                                        V ignored) {
    return {logistic_loss(x, target, weight, pos_weight, ignored),
            {logistic_loss_grad(upstream, x, target, weight, pos_weight, ignored),
             logistic_loss_target_grad(upstream, x, target, weight, pos_weight, ignored)}};
  }
  template <class V>
  static OAR_FORMULA V divisor_term(V /*x*/, V target, V /*weight*/, V /*pos_weight*/, V ignored) {
    return is_kept(target, ignored);
  }
};

// The usual gamma of 2 needs no power.
template <bool kSquares>
struct SigmoidFocalLoss : LossForm<3, 2, 3> {
  static constexpr const char* kOp = "sigmoid_focal_loss";
  static bool applies(const LossCall& call) {
    return (call.as<oar_sigmoid_focal_loss_options>().gamma == 2) == kSquares;
  }
  static Constants constants(const LossCall& call) {
    const auto options = call.as<oar_sigmoid_focal_loss_options>();
    if (options.alpha < 0) return {1, 1, options.gamma};
    return {options.alpha, 1 - options.alpha, options.gamma};
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target, V normalizer, V positive,
                                        V negative, V gamma) {
    const V e = exp_nonpositive(negative_abs(x));
    const V larger = 1 / (e + 1);
    const V yes = select(x < 0, e * larger, larger);
    const V no = select(x < 0, larger, e * larger);
    const V rest = 1 - target;
    const V miss = mul_add(target, no, rest * yes);  // 1 - p_t, which would cancel as written
    const V entropy = plain_logistic_loss(x, target);

    V focus = miss * miss;
    V lever = (miss + miss) * entropy;  // the entropy times the slope of the focus
    if constexpr (!kSquares) {
      const V root = root_of_exp(weighted(gamma, log_of(miss)));
      focus = root * root;
      lever = weighted(gamma * focus, zero_if(miss == 0, entropy / miss));
    }
    const V unit = 1 / normalizer;
    const V balance = mul_add(target, positive, rest * negative) * unit;
    const V focused = weighted(focus, entropy);
    const V slope = mul_add(focus, negated_mul_add(target, no, rest * yes),
                            weighted((rest - target) * (yes * no), lever));
    const V target_slope = mul_add((positive - negative) * unit, focused,
                                   balance * negated_mul_add(focus, x, lever * (no - yes)));
    return {weighted(balance, focused), {upstream * (balance * slope), upstream * target_slope}};
  }
};
