#include "conformance/bounds/cross_entropy_bounds.h"

#include "ops/cross_entropy.h"

namespace oar::conformance {
namespace {

using cross_entropy::Backward;
using cross_entropy::Forward;
using reference::Call;
using reference::CrossEntropy;
using reference::Distribution;
using reference::times;
using reference::Transform;

// The steepest slope of the transform within `error` of a logit.
Real steepest(const Transform& transform, Real logit, Real error) {
  return std::abs(transform.slope(reference::at_least(std::abs(logit) - error, 0)));
}

}  // namespace

SoftmaxErrors softmax_errors_of(const Analysis& analysis, const Transform& transform,
                                const Row& logits, const Row& logits_error) {
  // The scale and the product are rounded; a cap adds its reciprocal, two products and a tanh.
  const Real roundings = (transform.scale != 1 ? 1 : 0) + (transform.cap != 0 ? 5 : 0);
  const Row z = transform(logits);
  Row z_error = z;
  for (Real& error : z_error) error = times(roundings * analysis.epsilon(), std::abs(error));
  for (size_t j = 0; j < logits_error.size(); ++j) {
    z_error[j] += logits_error[j] * steepest(transform, logits[j], logits_error[j]);
  }
  return {analysis, z, z_error};
}

Real through_transform(const Analysis& analysis, const Transform& transform, Real logit, Real shift,
                       SlopeError slope_error) {
  auto [size, error] = slope_error;
  const Real slope = std::abs(transform.slope(logit));
  if (transform.cap == 0) return analysis.declared(size * slope) + times(error, slope);
  // The cap's slope falls as 4 exp(-2 |z| / cap), which magnifies the roundings of its argument,
  // and may be flushed.
  const Real scale = std::abs(transform.scale);
  error += times(size, 4 * analysis.epsilon() * std::abs(times(logit, scale)) / transform.cap);
  const Real rise = shift == 0 ? 0 : steepest(transform, logit, shift) - slope;
  const Real fall = shift == 0 ? 0 : slope - steepest(transform, logit, -shift);
  return analysis.declared(size * slope) + times(error, slope) +
         times(size + error, std::max(rise, fall)) +
         4 * size * scale * analysis.compute.smallest_normal;
}

GradientTerms terms_of(const SoftmaxErrors& errors, const Row& logits, Real upstream,
                       Row softmax_upstream) {
  Row p_error(logits.size());
  for (size_t j = 0; j < logits.size(); ++j) p_error[j] = errors.p(j);
  return {logits,
          errors.softmax.p,
          p_error,
          reference::sums_of_others(errors.softmax.p),
          errors.softmax.logsumexp(),
          errors.logsumexp,
          upstream,
          std::move(softmax_upstream)};
}

Row gradient_bounds(const Analysis& analysis, const CrossEntropy& problem, int64_t row,
                    const GradientTerms& terms) {
  const bool ignored = problem.ignores(row);
  const auto over = [&](Real divisor) {
    return ignored || divisor == 0 ? 0 : std::abs(terms.upstream / divisor);
  };
  const Real factor = over(problem.divisor());
  const Row a = ignored ? Row(terms.p.size(), 0) : problem.coefficients(row);
  const Row others = reference::sums_of_others(a);
  const Real z_factor = 2 * problem.options().z_loss * over(problem.z_divisor());
  const Real z_slope = z_factor * std::abs(terms.logsumexp);
  const Real mean = sum_of_sizes(terms.softmax_upstream, terms.p);
  const Real mean_error = sum_of_sizes(terms.softmax_upstream, terms.p_error) +
                          sum_of_sizes(terms.softmax_upstream_error, terms.p);
  // The gradient p Σa - a can cancel, so its bound is relative to its two terms. For a label
  // without smoothing we ask more: 1 - p must keep its precision even when p is near 1.
  const bool plain_label = !problem.is_soft() && problem.options().label_smoothing == 0;
  const auto bound = [&](size_t j) {
    const Real p = terms.p[j];
    const Real flow = std::abs(terms.softmax_upstream[j]) + mean;
    const Real own = a[j] * (plain_label ? terms.complement[j] : 1 + p);
    const Real size = factor * (others[j] * p + own) + (z_slope + flow) * p;
    const Real error = times(factor * (others[j] + a[j]) + z_slope + flow, terms.p_error[j]) +
                       times(p, times(z_factor, terms.logsumexp_error) + mean_error +
                                    terms.softmax_upstream_error[j]) +
                       (1 + factor) * analysis.compute.smallest_normal;
    return through_transform(analysis, problem.transform(), terms.logits[j], terms.logits_error[j],
                             {size, error});
  };
  Row bounds(terms.p.size());
  for (size_t j = 0; j < bounds.size(); ++j) bounds[j] = bound(j);
  return bounds;
}

Real loss_error(const CrossEntropy& problem, int64_t row, const SoftmaxErrors& errors) {
  const Real z_slope =
      times(2 * std::abs(problem.z_coefficient()), std::abs(errors.softmax.logsumexp()));
  return sum_of_sizes(problem.coefficients(row), errors.log_p) + times(z_slope, errors.logsumexp);
}

Row stats_bounds(const Analysis& analysis, const SoftmaxErrors& errors) {
  const Distribution& softmax = errors.softmax;
  return {std::isfinite(softmax.max) ? errors.max : kUnspecified,
          softmax.p.empty() ? kUnspecified : analysis.declared(softmax.log_sum) + errors.log_sum};
}

namespace {

void set_gradient(const Analysis& analysis, const CrossEntropy& problem, int output, int64_t row,
                  const GradientTerms& terms) {
  if (!analysis.bounds.has(output)) return;
  analysis.bounds.set_row(output, row, gradient_bounds(analysis, problem, row, terms));
}

void forward(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const CrossEntropy problem(call);
  const bool reduced = problem.options().reduction != OAR_REDUCTION_NONE;
  const Real factor = problem.divisor() == 0 ? 0 : 1 / std::abs(problem.divisor());
  Real total_error = 0;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row logits = call.get_row(Forward::kLogits, row);
    SoftmaxErrors errors = softmax_errors_of(analysis, problem.transform(), logits);
    const Distribution& softmax = errors.softmax;
    set_row(analysis, Forward::kSoftmax, row,
            [&](size_t j) { return analysis.declared(softmax.p[j]) + errors.p(j); });
    if (problem.ignores(row)) continue;
    const Real error = loss_error(problem, row, errors);
    total_error += error;
    if (!reduced) {
      analysis.bounds.set(Forward::kLoss, row,
                          analysis.declared(call.get(Forward::kLoss, row)) + error);
    }
    analysis.bounds.set_row(Forward::kStats, row, stats_bounds(analysis, errors));
    if (!call.has(Forward::kGradLogits)) continue;
    errors.add_saved_statistics(analysis, 0);
    set_gradient(analysis, problem, Forward::kGradLogits, row,
                 terms_of(errors, logits, 1, Row(logits.size(), 0)));
  }
  if (!reduced) return;
  analysis.bounds.set(Forward::kLoss, 0,
                      analysis.declared(call.get(Forward::kLoss, 0)) + total_error * factor);
}

void backward(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const CrossEntropy problem(call);
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row logits = call.get_row(Backward::kLogits, row);
    const Real upstream = call.get(Backward::kUpstream, row);
    const Real factor = problem.divisor() == 0 ? 0 : upstream / problem.divisor();
    SoftmaxErrors errors = softmax_errors_of(analysis, problem.transform(), logits);
    // Saved statistics come from the reference, whose maximum may differ by rounding from that of
    // the logits as the device scales and caps them.
    errors.add_saved_statistics(analysis, call.has(Backward::kStats) ? 1.5 * errors.max : 0);
    set_gradient(analysis, problem, Backward::kGradLogits, row,
                 terms_of(errors, logits, upstream, call.get_row(Backward::kSoftmaxUpstream, row)));
    set_row(analysis, Backward::kGradTarget, row, [&](size_t j) {
      const Real weight =
          std::abs(factor) * (1 - problem.options().label_smoothing) * problem.weights()[j];
      return analysis.declared(times(weight, errors.softmax.log_p[j])) +
             times(weight, errors.log_p[j]);
    });
  }
}

void backward_from_softmax(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const CrossEntropy problem(call);
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row p = call.get_row(Backward::kLogits, row);
    const Real logsumexp = problem.options().z_loss == 0
                               ? 0
                               : std::abs(call.get(Backward::kStats, row, 0)) +
                                     std::abs(call.get(Backward::kStats, row, 1));
    GradientTerms terms = {.logits = p,
                           .p = p,
                           .p_error = Row(p.size(), analysis.compute.smallest_normal),
                           .complement = p,
                           .logsumexp = logsumexp,
                           .logsumexp_error = 0,
                           .upstream = call.get(Backward::kUpstream, row),
                           .softmax_upstream = call.get_row(Backward::kSoftmaxUpstream, row)};
    for (Real& size : terms.complement) size += 1;
    set_gradient(analysis, problem, Backward::kGradLogits, row, terms);
  }
}

}  // namespace

void add_cross_entropy_rules(Rules& rules) {
  rules["cross_entropy"] = forward;
  rules["cross_entropy_grad"] = backward;
  rules["cross_entropy_grad_from_softmax"] = backward_from_softmax;
}

}  // namespace oar::conformance
