// What a pointwise formula gives, and the maths that several share.
//
// A formula is `Terms name(V upstream, V inputs..., V constants...)`. It never branches on data.
// The kernel uses the members that a call asks for, and the compiler drops the work for the others.

typedef struct {
  V value;
  V gradients[3];  // in the order of the _grad op's outputs
} Terms;

INLINE Terms ternary(V value, V first, V second, V third) {
  const Terms terms = {value, {first, second, third}};
  return terms;
}

INLINE Terms binary(V value, V first, V second) { return ternary(value, first, second, 0); }
INLINE Terms unary(V value, V gradient) { return binary(value, gradient, 0); }

// `value`, unless x is NaN.
INLINE V keeping_nan(V x, V value) { return x == x ? value : x; }

INLINE V clamped(V x, V low, V high) { return at_most(at_least(x, low), high); }
INLINE V positive_part(V x) { return at_least(x, 0); }

// `slope` where x is positive, else 0, or NaN if x is.
INLINE V if_positive(V x, V slope) { return x > 0 ? slope : zero_if(x <= 0, x); }

INLINE V logistic(V x) {
  const V e = exp_nonpositive(-fabs(x));
  return (x < 0 ? e : (V)1) / (e + 1);
}

// softplus(x) - max(x, 0), which is the same for -x.
INLINE V softplus_excess(V x) { return log_one_plus(exp_nonpositive(-fabs(x))); }

// Returns exp(x / 2), capped so that it is always finite. Its square overflows and underflows where
// exp(x) does.
INLINE V root_of_exp(V x) { return value_of(exp_parts(at_most(x * 0.5f, kExponentBias * kLn2))); }
