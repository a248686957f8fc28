// Losses of the difference between input and target, and margin losses. See terms.cl.

INLINE Terms of_difference(V weight, V loss, V gradient) {
  return binary(weighted(weight, loss), weighted(weight, gradient), -weighted(weight, gradient));
}

INLINE Terms mse_loss(V upstream, V x, V target, V weight) {
  const V d = x - target;
  return of_difference(weight, d * d, weighted(upstream, d + d));
}

INLINE Terms l1_loss(V upstream, V x, V target, V weight) {
  const V d = x - target;
  return of_difference(weight, fabs(d), upstream * copysign(fabs(d) > 0 ? (V)1 : d, d));
}

INLINE Terms smooth_l1_loss(V upstream, V x, V target, V beta) {
  const V d = x - target;
  const V slope = zero_if(d == 0, clamped(d / fabs(beta), -1, 1));  // fabs treats beta = -0 as +0
  return of_difference(1, slope * mul_add(slope, beta * -0.5f, d), upstream * slope);
}

INLINE Terms huber_loss(V upstream, V x, V target, V weight, V delta) {
  const V d = x - target;
  const V slope = clamped(d, -delta, delta);
  return of_difference(weight, slope * mul_add(slope, -0.5f, d), upstream * slope);
}

INLINE Terms hinge_loss(V upstream, V x, V label) {
  const V slope = mul_add(label, -2, 1);
  const V loss = positive_part(mul_add(slope, x, 1));
  return unary(loss, weighted(if_positive(loss, slope), upstream));
}

INLINE Terms hinge_embedding_loss(V upstream, V x, V label, V margin) {
  const V shortfall = zero_if(label == 1, positive_part(margin - x));
  const V loss = keeping_nan(label, zero_if(label == -1, x) + shortfall);
  const V slope = keeping_nan(loss, one_if(label != -1) - one_if(shortfall > 0));
  return unary(loss, weighted(slope, upstream));
}

INLINE Terms margin_ranking_loss(V upstream, V x, V other, V label, V margin) {
  const V lag = other - x;
  const V loss = positive_part(margin + weighted(label, lag));
  const V pull = weighted(if_positive(loss, 1), upstream);
  return ternary(loss, -(pull * label), pull * label, weighted(pull, lag));
}

INLINE Terms soft_margin_loss(V upstream, V x, V label) {
  const V z = -weighted(label, x);
  const V pull = -(upstream * logistic(z));
  return binary(positive_part(z) + softplus_excess(z), pull * label, weighted(pull, x));
}
