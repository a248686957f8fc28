// What an entry of loss_catalogue.inc is made of, and the maths that several share.

// What picks a loss's form, and sets its constants. This part runs on the host.
struct LossCall {
  const void* options;  // the op's struct, which starts as oar_loss_options does
  oar_dtype target_type;
  bool has_optional_input;
  int64_t elements;
  int64_t batch;  // the first size of x, or 1 if it has none

  template <class Options>
  Options as() const {
    Options copy;
    std::memcpy(&copy, options, sizeof copy);
    return copy;
  }
  int64_t reduction() const { return as<oar_loss_options>().reduction; }
};

// A device uses the members that it needs, and the compiler drops the work for the others.
template <class V>
struct LossTerms {
  V loss;
  V gradients[3];  // NOLINT(modernize-avoid-c-arrays): in the order of the _grad op's outputs
};

// As the declarations' Domain. NaN passes all but kZeroOrOne.
enum class InputRange : uint8_t { kAny, kProbability, kZeroOrOne, kNonNegative };

// The defaults of an entry, which also has `kOp` and `apply`.
template <int kInputCount, int kGradientCount, int kConstantCount = 0>
struct LossForm {
  static constexpr int kInputs = kInputCount;  // the forward op's first inputs; 1 for an absent one
  static constexpr int kGradients = kGradientCount;
  static constexpr int kConstants = kConstantCount;
  using Constants = std::array<double, kConstants>;

  // Of the first three inputs. Any later one may hold anything.
  static constexpr InputRange kFirstRange = InputRange::kAny;
  static constexpr InputRange kSecondRange = InputRange::kAny;
  static constexpr InputRange kThirdRange = InputRange::kAny;

  // Whether it has `divisor_term(inputs..., constants...)`, an element's part of the mean's
  // divisor.
  static constexpr bool kHasDivisorTerm = false;

  static bool applies(const LossCall& /*call*/) { return true; }
  static Constants constants(const LossCall& /*call*/) { return {}; }
  static bool divisor_terms_differ(const LossCall& /*call*/) { return false; }
};

inline constexpr double kSumOfDivisorTerms = -1;

// What the sum of the losses, and each gradient, is divided by; or kSumOfDivisorTerms.
template <class Form>
double loss_divisor(const LossCall& call) {
  if (call.reduction() == OAR_REDUCTION_BATCHMEAN) return static_cast<double>(call.batch);
  if (call.reduction() != OAR_REDUCTION_MEAN) return 1;
  return Form::divisor_terms_differ(call) ? kSumOfDivisorTerms : static_cast<double>(call.elements);
}

// A loss of x and a target, for the calls that give it a weight too.
template <class Plain, bool kMeanOverWeights = false>
struct Weighted : Plain {
  static constexpr int kInputs = 3;
  static constexpr bool kHasDivisorTerm = kMeanOverWeights;

  static bool applies(const LossCall& call) { return call.has_optional_input; }
  static bool divisor_terms_differ(const LossCall& /*call*/) { return kMeanOverWeights; }

  template <class V, class... Rest>
  static OAR_FORMULA LossTerms<V> apply(V upstream, V x, V target, V weight, Rest... constants) {
    const LossTerms<V> plain = Plain::apply(upstream, x, target, constants...);
    return {weighted(weight, plain.loss),
            {weighted(weight, plain.gradients[0]), weighted(weight, plain.gradients[1])}};
  }
  template <class V, class... Rest>
  static OAR_FORMULA V divisor_term(V /*x*/, V /*target*/, V weight, Rest... /*constants*/) {
    return weight;
  }
};

// ---- exp and log over their whole range ----

// exp(x / 2), which is finite. Its square overflows and underflows as exp(x) does.
template <class V>
OAR_FORMULA V root_of_exp(V x) {
  return value_of(exp_parts(at_most(x * 0.5, V(kExponentBias<V> * kLn2))));
}

// u = 2^k (1 + f), for any positive, finite u.
template <class V>
struct LogParts {
  V k;
  V f;
};

template <class V>
OAR_FORMULA LogParts<V> log_parts(V u) {
  const V scaled = u * select(u < 1, V(0x1p60), V(0.25));
  const Binade<V> binade = nearest_binade(scaled);
  return {binade.k + select(u < 1, V(-60), V(2)), mul_add(scaled, binade.inverse, V(-1))};
}

template <class V>
OAR_FORMULA V with_ends_of_log(V u, V log) {
  return select(u <= 0, select(u == 0, V(-kInfinity), V(kNaN)), select(u < kInfinity, log, u));
}

template <class V>
OAR_FORMULA V log_of(V u) {
  const LogParts<V> parts = log_parts(u);
  return with_ends_of_log(u, finish_log(parts.k, parts.f));
}

// For a u that is a rounded sum. Near 1, `excess` gives u - 1 the bits that the sum has lost.
template <class V>
OAR_FORMULA V log_of(V u, V excess) {
  const LogParts<V> parts = log_parts(u);
  return with_ends_of_log(u, finish_log(parts.k, select(parts.k == 0, excess, parts.f)));
}

// weighted(weight, 1 / denominator), with one rounding.
template <class V>
OAR_FORMULA V weighted_inverse(V weight, V denominator) {
  return zero_if((weight == 0) & (denominator == 0), weight / denominator);
}
