// The losses of rows other than cross-entropy. The host defines OP as one of these functions, which
// writes the gradients that the call wants, and gives the rows' losses.

INLINE V read_at_label(const Call* call, Rows rows, Labels labels) {
  return rows.classes == 0 ? (V)0
                           : read_at_class(view_of(call, rows, kLogits), rows, labels.classes);
}

INLINE V nll_loss(const Call* call, Rows rows, V upstream) {
  const Labels labels = read_labels(call, rows, true);
  const View grad_x = view_of(call, rows, kGradLogits);
  const V slope = zero_if(labels.ignored, -(upstream * labels.weight));
  if (has(call, kGradLogits)) {
    FOR_CLASSES (j, rows) {
      const V gradient = zero_if(classes_at(rows, j) != labels.classes, slope);
      WRITE(grad_x, rows, j, nan_if(labels.bad, gradient));
    }
  }
  const V loss = 0 - weighted(labels.weight, read_at_label(call, rows, labels));
  return nan_if(labels.bad, zero_if(labels.ignored, loss));
}

// One wrong class's shortfall to the power of p, and the slope of that over p.
INLINE Terms margin_term(const Call* call, V x, V x_of_label) {
  const V shortfall = positive_part((x - x_of_label) + number(call, kMargin));
  V slope = if_positive(shortfall, 1);
  for (int power = 1; power < integer(call, kPower); ++power) slope *= shortfall;
  return unary(slope * shortfall, slope);
}

INLINE V multi_margin_loss(const Call* call, Rows rows, V upstream) {
  const Labels labels = read_labels(call, rows, false);
  const View x = view_of(call, rows, kLogits);
  const View grad_x = view_of(call, rows, kGradLogits);
  const V x_of_label = read_at_label(call, rows, labels);
  Sum terms = {(V)0, (V)0};
  Sum slopes = {(V)0, (V)0};
  FOR_CLASSES (j, rows) {
    const Terms term = margin_term(call, READ(x, rows, j), x_of_label);
    const Mask is_label = classes_at(rows, j) == labels.classes;
    ADD(terms, rows, j, zero_if(is_label, term.value));
    ADD(slopes, rows, j, zero_if(is_label, term.gradients[0]));
  }
  const V term_weight = nan_if(labels.bad, labels.weight / (real)rows.classes);
  const V loss = weighted(term_weight, row_sum(call, rows, terms));
  const V label_slope = -row_sum(call, rows, slopes);
  const V factor = upstream * term_weight * (real)integer(call, kPower);
  if (has(call, kGradLogits)) {
    FOR_CLASSES (j, rows) {
      const V slope = margin_term(call, READ(x, rows, j), x_of_label).gradients[0];
      WRITE(grad_x, rows, j,
            weighted(factor, classes_at(rows, j) == labels.classes ? label_slope : slope));
    }
  }
  return loss;
}

INLINE V multilabel_soft_margin_loss(const Call* call, Rows rows, V upstream) {
  const View x = view_of(call, rows, kLogits);
  const View target = view_of(call, rows, kTarget);
  const View weight = view_of(call, rows, kWeight);
  const View grad_x = view_of(call, rows, kGradLogits);
  const View grad_target = view_of(call, rows, kGradTarget);
  upstream /= (real)rows.classes;
  Sum sum = {(V)0, (V)0};
  FOR_CLASSES (j, rows) {
    const Terms terms = logistic_loss(upstream, READ(x, rows, j), READ(target, rows, j),
                                      READ_OR(1, weight, rows, j), 1, kNaN);
    if (!has(call, kUpstream)) ADD(sum, rows, j, terms.value);
    if (has(call, kGradLogits)) WRITE(grad_x, rows, j, terms.gradients[0]);
    if (has(call, kGradTarget)) WRITE(grad_target, rows, j, terms.gradients[1]);
  }
  return row_sum(call, rows, sum) / (real)rows.classes;
}

INLINE void class_loss(const Call* call) {
  const V divisor = divisor_of(call, kDivisor);
  Sum losses = {(V)0, (V)0};
  FOR_STEPS (step, call) {
    const Rows rows = rows_at(call, step);
    put_loss(call, rows, OP(call, rows, row_upstream(call, rows, divisor)), &losses);
  }
  leave_losses(call, losses);
}

KERNEL(class_loss)
