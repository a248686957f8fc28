#include "conformance/bounds/softmax_errors.h"

namespace oar::conformance {
namespace {

using reference::Call;

void softmax(const Analysis& analysis, int64_t row) {
  enum { kX, kMask, kY };
  const Call& call = analysis.exact;
  const Real scale = call.arguments().options<oar_softmax_options>().scale;
  const bool boolean = call.has(kMask) && call.arguments()[kMask].dtype == DType::kBool;
  const Row mask = call.get_row(kMask, row);
  Row z = call.get_row(kX, row);
  Row z_error(z.size(), 0);
  for (size_t j = 0; j < z.size(); ++j) {
    z[j] = reference::scaled(z[j], scale);
    if (scale != 1) z_error[j] = analysis.epsilon() * std::abs(z[j]);
    z[j] = boolean ? (mask[j] != 0 ? z[j] : -reference::kInfinity) : z[j] + mask[j];
    if (!boolean && mask[j] != 0) z_error[j] += analysis.epsilon() / 2 * std::abs(z[j]);
  }
  const SoftmaxErrors errors(analysis, z, z_error);
  set_row(analysis, kY, row,
          [&](size_t j) { return analysis.declared(errors.softmax.p[j]) + errors.p(j); });
}

void softmin(const Analysis& analysis, int64_t row) {
  Row z = analysis.exact.get_row(0, row);
  for (Real& value : z) value = -value;
  const SoftmaxErrors errors(analysis, z);
  set_row(analysis, 1, row,
          [&](size_t j) { return analysis.declared(errors.softmax.p[j]) + errors.p(j); });
}

// This also serves softmin_grad, which has neither a scale nor a mask.
void softmax_grad(const Analysis& analysis, int64_t row) {
  enum { kUpstream, kY, kGradX, kGradMask };
  const Row upstream = analysis.exact.get_row(kUpstream, row);
  const Row y = analysis.exact.get_row(kY, row);
  const Real mean = sum_of_sizes(upstream, y);
  const Arguments& arguments = analysis.exact.arguments();
  const Real scale =
      arguments.op.name == "softmin_grad" ? 1 : arguments.options<oar_softmax_options>().scale;
  const auto bound = [&](size_t j, Real factor) {
    return analysis.declared(factor * y[j] * (std::abs(upstream[j]) + mean)) +
           std::abs(factor) * analysis.compute.smallest_normal;
  };
  set_row(analysis, kGradX, row, [&](size_t j) { return bound(j, scale); });
  set_row(analysis, kGradMask, row, [&](size_t j) { return bound(j, 1); });
}

void log_softmax(const Analysis& analysis, int64_t row) {
  const SoftmaxErrors errors(analysis, analysis.exact.get_row(0, row));
  set_row(analysis, 1, row,
          [&](size_t j) { return analysis.declared(errors.softmax.log_p[j]) + errors.log_p[j]; });
}

void log_softmax_grad(const Analysis& analysis, int64_t row) {
  const Row upstream = analysis.exact.get_row(0, row);
  const Row y = analysis.exact.get_row(1, row);
  const Real total = sum_of_sizes(upstream, Row(y.size(), 1));
  set_row(analysis, 2, row, [&](size_t j) {
    return analysis.declared(std::abs(upstream[j]) + std::exp(y[j]) * total) +
           analysis.compute.smallest_normal * total;
  });
}

void logsumexp(const Analysis& analysis, int64_t row) {
  analysis.bounds.set(1, row, SoftmaxErrors(analysis, analysis.exact.get_row(0, row)).logsumexp);
}

void logsumexp_grad(const Analysis& analysis, int64_t row) {
  const Real upstream = std::abs(analysis.exact.get(0, row));
  const SoftmaxErrors errors(analysis, analysis.exact.get_row(1, row));
  set_row(analysis, 2, row, [&](size_t j) {
    return analysis.declared(upstream * errors.softmax.p[j]) + upstream * errors.p(j);
  });
}

template <void (*kRow)(const Analysis&, int64_t)>
void each_row(const Analysis& analysis) {
  for (int64_t row = 0; row < analysis.exact.rows(); ++row) kRow(analysis, row);
}

}  // namespace

void add_softmax_rules(Rules& rules) {
  rules["softmax"] = each_row<softmax>;
  rules["softmax_grad"] = each_row<softmax_grad>;
  rules["softmin"] = each_row<softmin>;
  rules["softmin_grad"] = each_row<softmax_grad>;
  rules["log_softmax"] = each_row<log_softmax>;
  rules["log_softmax_grad"] = each_row<log_softmax_grad>;
  rules["logsumexp"] = each_row<logsumexp>;
  rules["logsumexp_grad"] = each_row<logsumexp_grad>;
}

}  // namespace oar::conformance
