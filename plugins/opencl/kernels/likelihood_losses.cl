// KL divergence, and the negative logs of likelihoods. See terms.cl.

#define kHalfLogTwoPi K(0.918938533204672742)

// A finite stand-in for infinity: beyond this magnitude, root_of_exp gives 0 or its largest value.
#define kExpEnd 2000

// weighted(weight, 1 / denominator), with one rounding.
INLINE V weighted_inverse(V weight, V denominator) {
  return zero_if((weight == 0) & (denominator == 0), weight / denominator);
}

INLINE Terms kl_div(V upstream, V x, V target, V log_target) {
  if (log_target.s0 != 0) {
    const V root = root_of_exp(target);
    // If both inputs mask a class with -inf, the clamp keeps their difference from being NaN.
    const V gap = at_least(target, -kExpEnd) - x;
    return binary(root * weighted(root, gap), weighted(upstream, -(root * root)),
                  weighted(upstream, root * weighted(root, gap + 1)));
  }
  const V gap = logarithm(target) - x;
  const V absent = keeping_nan(x, 0);
  return binary(target == 0 ? absent : target * gap, -(upstream * target),
                weighted(upstream, target == 0 ? absent : gap + 1));
}

INLINE Terms poisson_nll_loss(V upstream, V x, V count, V log_input, V full, V eps) {
  V rate = x;
  V log_rate = x;
  V slope;
  if (log_input.s0 != 0) {
    const V root = root_of_exp(x);
    rate = root * root;
    slope = rate - count;
  } else {
    log_rate = logarithm_near(x + eps, (x - 1) + eps);
    slope = 1 - weighted_inverse(count, x + eps);
  }
  // The cap keeps an infinite rate from giving inf - inf.
  V loss = rate - weighted(count, at_most(log_rate, kExpEnd));
  V count_slope = -log_rate;
  if (full.s0 != 0) {
    const V log_count = logarithm(count);
    loss += zero_if(count <= 1, mul_add(count + 0.5f, log_count, kHalfLogTwoPi - count));
    count_slope += zero_if(count <= 1, log_count + 0.5f / count);
  }
  return binary(loss, weighted(upstream, slope), weighted(upstream, count_slope));
}

INLINE Terms gaussian_nll_loss(V upstream, V x, V target, V var, V full, V eps) {
  const V v = at_least(var, eps);
  const V d = x - target;
  const V slope = d / v;
  const V grad_x = weighted(upstream, slope);
  return ternary(mul_add(mul_add(d, slope, logarithm(v)), 0.5f, full * kHalfLogTwoPi), grad_x,
                 weighted(upstream * 0.5f, mul_add(-slope, slope, 1 / v)), -grad_x);
}

INLINE Terms log_loss(V upstream, V p, V target, V epsilon) {
  const V yes = p + epsilon;
  const V no = (1 - p) + epsilon;
  const V log_yes = logarithm_near(yes, (p - 1) + epsilon);
  const V log_no = logarithm_near(no, epsilon - p);
  const V slope = weighted_inverse(1 - target, no) - weighted_inverse(target, yes);
  return binary(0 - (weighted(target, log_yes) + weighted(1 - target, log_no)),
                weighted(upstream, slope), weighted(upstream, log_no - log_yes));
}
