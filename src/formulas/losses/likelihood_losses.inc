// KL divergence, and the negative logs of likelihoods. See loss_catalogue.inc.

inline constexpr double kHalfLogTwoPi = 0.918938533204672742;

// Beyond this, root_of_exp is 0 or at its cap.
inline constexpr double kExpEnd = 2000;

struct KlDiv : LossForm<2, 2> {
  static constexpr const char* kOp = "kl_div";
  static bool applies(const LossCall& call) {
    return call.as<oar_kl_div_options>().log_target == 0;
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target) {
    const V gap = log_of(target) - x;
    const V absent = keeping_nan(x, V(0));
    return {select(target == 0, absent, target * gap),
            {-(upstream * target), weighted(upstream, select(target == 0, absent, gap + 1))}};
  }
};

struct KlDivOfLogs : LossForm<2, 2> {
  static constexpr const char* kOp = "kl_div";
  static bool applies(const LossCall& call) { return !KlDiv::applies(call); }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target) {
    const V root = root_of_exp(target);
    // The floor keeps a class that both mask from giving -inf + inf.
    const V gap = at_least(target, V(-kExpEnd)) - x;
    return {
        root * weighted(root, gap),
        {weighted(upstream, -(root * root)), weighted(upstream, root * weighted(root, gap + 1))}};
  }
};

template <bool kLogInput, bool kFull>
struct PoissonNllLoss : LossForm<2, 2, 1> {
  static constexpr const char* kOp = "poisson_nll_loss";
  static bool applies(const LossCall& call) {
    const auto options = call.as<oar_poisson_nll_loss_options>();
    return (options.log_input != 0) == kLogInput && (options.full != 0) == kFull;
  }
  static Constants constants(const LossCall& call) {
    return {call.as<oar_poisson_nll_loss_options>().eps};
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V count, V eps) {
    V rate = x;
    V log_rate = x;
    V slope = x;
    if constexpr (kLogInput) {
      const V root = root_of_exp(x);
      rate = root * root;
      slope = rate - count;
    } else {
      log_rate = log_of(x + eps, (x - 1) + eps);
      slope = 1 - weighted_inverse(count, x + eps);
    }
    // The cap keeps an infinite rate from giving inf - inf.
    V loss = rate - weighted(count, at_most(log_rate, V(kExpEnd)));
    V count_slope = -log_rate;
    if constexpr (kFull) {
      const V log_count = log_of(count);
      loss = loss + zero_if(count <= 1, mul_add(count + 0.5, log_count, kHalfLogTwoPi - count));
      count_slope = count_slope + zero_if(count <= 1, log_count + 0.5 / count);
    }
    return {loss, {weighted(upstream, slope), weighted(upstream, count_slope)}};
  }
};

struct GaussianNllLoss : LossForm<3, 3, 2> {
  static constexpr const char* kOp = "gaussian_nll_loss";
  static constexpr InputRange kThirdRange = InputRange::kNonNegative;
  static Constants constants(const LossCall& call) {
    const auto options = call.as<oar_gaussian_nll_loss_options>();
    return {options.eps, options.full != 0 ? kHalfLogTwoPi : 0};
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target, V var, V eps, V offset) {
    const V v = at_least(var, eps);
    const V d = x - target;
    const V slope = d / v;
    const V grad_x = weighted(upstream, slope);
    return {mul_add(mul_add(d, slope, log_of(v)), V(0.5), offset),
            {grad_x, weighted(upstream * 0.5, negated_mul_add(slope, slope, 1 / v)), -grad_x}};
  }
};

struct LogLoss : LossForm<2, 2, 1> {
  static constexpr const char* kOp = "log_loss";
  static Constants constants(const LossCall& call) {
    return {call.as<oar_log_loss_options>().epsilon};
  }

  template <class V>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V p, V target, V epsilon) {
    const V yes = p + epsilon;
    const V no = (1 - p) + epsilon;
    const V log_yes = log_of(yes, (p - 1) + epsilon);
    const V log_no = log_of(no, epsilon - p);
    const V slope = weighted_inverse(1 - target, no) - weighted_inverse(target, yes);
    return {0 - (weighted(target, log_yes) + weighted(1 - target, log_no)),
            {weighted(upstream, slope), weighted(upstream, log_no - log_yes)}};
  }

  struct ForHardLabels : LossForm<2, 1, 1> {
    template <class V>
    static OAR_FORMULA LossTerms<V> apply(V upstream, V p, V label, V epsilon) {
      const V right = select(label == 0, 1 - p, p) + epsilon;
      const V wrong = select(label == 0, p, 1 - p) + epsilon;
      const V log = log_of(right, select(label == 0, -p, p - 1) + epsilon);
      return {select(wrong < 0, V(kNaN), 0 - log),
              {weighted(upstream, mul_add(label, V(-2), V(1)) / right)}};
    }
  };
};
