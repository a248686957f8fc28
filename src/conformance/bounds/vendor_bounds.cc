// Error bounds for a vendor's library, which promises no accuracy. They allow what the textbook
// formulas lose in float32: sums in any order, a fast exponential, and a logsumexp that is rounded
// before it is subtracted. So they show that the library was called rightly, and little more.
#include <algorithm>

#include "conformance/bounds/softmax_errors.h"

namespace oar::conformance {
namespace {

// The relative error of a sum of this many terms of one sign, and of a few further operations.
Real sum_error(const Analysis& analysis, size_t terms) {
  return analysis.epsilon() * (static_cast<Real>(terms) / 2 + 8);
}

// A library may keep a partial result in its 16-bit output, and so round twice.
Real second_rounding(const Analysis& analysis, Real value) {
  return analysis.narrowed ? format_of(*analysis.narrowed).ulp(static_cast<double>(value)) : 0;
}

bool is_finite(const Row& row) {
  return std::ranges::all_of(row, [](Real value) { return std::isfinite(value); });
}

template <bool kOfLog>
void softmax(const Analysis& analysis, int64_t row) {
  const Row x = analysis.exact.get_row(0, row);
  const reference::Distribution exact(x);
  // A fast exponential scales its argument, or each of the two numbers that it is the gap between.
  Row x_error(x.size());
  for (size_t j = 0; j < x.size(); ++j) {
    x_error[j] = analysis.epsilon() * (std::abs(x[j]) + std::abs(exact.max));
  }
  const SoftmaxErrors errors(analysis, x, x_error);
  const Real of_sum = sum_error(analysis, x.size());
  set_row(analysis, analysis.exact.arguments().op.input_count(), row, [&](size_t j) {
    if (!std::isfinite(exact.max) || std::isnan(exact.log_sum)) return kUnspecified;
    if (!kOfLog) return errors.p(j) + of_sum * exact.p[j] + second_rounding(analysis, exact.p[j]);
    return errors.log_p[j] + x_error[j] + of_sum + analysis.declared(exact.log_p[j]) +
           second_rounding(analysis, exact.log_p[j]);
  });
}

template <bool kOfLog>
void softmax_grad(const Analysis& analysis, int64_t row) {
  enum { kUpstream, kY, kGradX };
  const Arguments& arguments = analysis.exact.arguments();
  const Row upstream = analysis.exact.get_row(kUpstream, row);
  const Row y = analysis.exact.get_row(kY, row);
  const Real scale = kOfLog ? 1 : std::abs(arguments.options<oar_softmax_options>().scale);
  const Real total = sum_of_sizes(upstream, kOfLog ? Row(y.size(), 1) : y);
  const Real of_sum = sum_error(analysis, y.size());
  const Real flushed = analysis.compute.smallest_normal;
  const bool specified = is_finite(upstream) && is_finite(y);
  set_row(analysis, kGradX, row, [&](size_t j) {
    if (!specified) return kUnspecified;
    const Real size = kOfLog ? std::abs(upstream[j]) + std::exp(y[j]) * total
                             : scale * std::abs(y[j]) * (std::abs(upstream[j]) + total);
    const Real of_exp = kOfLog ? analysis.epsilon() * std::abs(y[j]) * std::exp(y[j]) * total : 0;
    return of_sum * size + of_exp + flushed * scale * (1 + total) + second_rounding(analysis, size);
  });
}

template <void (*kRow)(const Analysis&, int64_t)>
void each_row(const Analysis& analysis) {
  for (int64_t row = 0; row < analysis.exact.rows(); ++row) kRow(analysis, row);
}

}  // namespace

void add_vendor_rules(Rules& rules) {
  rules["softmax"] = each_row<softmax<false>>;
  rules["softmax_grad"] = each_row<softmax_grad<false>>;
  rules["log_softmax"] = each_row<softmax<true>>;
  rules["log_softmax_grad"] = each_row<softmax_grad<true>>;
}

}  // namespace oar::conformance
