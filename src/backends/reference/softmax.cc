#include "backends/reference/distribution.h"
#include "backends/reference/families.h"

namespace oar::reference {
namespace {

void softmax(const Call& call, int64_t row) {
  enum { kX, kMask, kY };
  const auto options = call.arguments().options<oar_softmax_options>();
  const bool boolean = call.has(kMask) && call.arguments()[kMask].dtype == DType::kBool;
  const Row mask = call.get_row(kMask, row);
  Row z = call.get_row(kX, row);
  for (size_t j = 0; j < z.size(); ++j) {
    z[j] = scaled(z[j], options.scale);
    z[j] = boolean ? (mask[j] != 0 ? z[j] : -kInfinity) : z[j] + mask[j];
  }
  const Distribution softmax(z);
  const bool zeros = softmax.max == -kInfinity && options.masked_rows == OAR_MASKED_ROWS_ZERO;
  call.set_row(kY, row, zeros ? Row(z.size(), 0) : softmax.p);
}

void softmax_grad(const Call& call, int64_t row) {
  enum { kUpstream, kY, kGradX, kGradMask };
  const Real scale = call.arguments().options<oar_softmax_options>().scale;
  Row gradient = through_softmax(call.get_row(kUpstream, row), call.get_row(kY, row));
  call.set_row(kGradMask, row, gradient);
  for (Real& value : gradient) value = times(scale, value);
  call.set_row(kGradX, row, gradient);
}

Row negated(Row values) {
  for (Real& value : values) value = -value;
  return values;
}

void softmin(const Call& call, int64_t row) {
  call.set_row(1, row, Distribution(negated(call.get_row(0, row))).p);
}

void softmin_grad(const Call& call, int64_t row) {
  call.set_row(2, row, negated(through_softmax(call.get_row(0, row), call.get_row(1, row))));
}

void log_softmax(const Call& call, int64_t row) {
  enum { kX, kY };
  call.set_row(kY, row, Distribution(call.get_row(kX, row)).log_p);
}

void log_softmax_grad(const Call& call, int64_t row) {
  enum { kUpstream, kY, kGradX };
  const Row upstream = call.get_row(kUpstream, row);
  const Row others = sums_of_others(upstream);
  const Row y = call.get_row(kY, row);
  Row gradient(y.size());
  for (size_t j = 0; j < y.size(); ++j) {
    // The class's own term, 1 - p, uses expm1, since it would cancel when p is near 1.
    gradient[j] = -times(upstream[j], std::expm1(y[j])) - times(others[j], std::exp(y[j]));
  }
  call.set_row(kGradX, row, gradient);
}

void logsumexp(const Call& call, int64_t row) {
  enum { kX, kY };
  const Distribution softmax(call.get_row(kX, row));
  call.set(kY, row, std::isinf(softmax.max) ? softmax.max : softmax.logsumexp());
}

void logsumexp_grad(const Call& call, int64_t row) {
  enum { kUpstream, kX, kGradX };
  const Real upstream = call.get(kUpstream, row);
  Row gradient = Distribution(call.get_row(kX, row)).p;
  for (Real& value : gradient) value = times(upstream, value);
  call.set_row(kGradX, row, gradient);
}

template <void (*kRow)(const Call&, int64_t)>
void each_row(const Call& call) {
  for (int64_t row = 0; row < call.rows(); ++row) kRow(call, row);
}

}  // namespace

void define_softmax(Definitions& ops) {
  ops["softmax"] = each_row<softmax>;
  ops["softmax_grad"] = each_row<softmax_grad>;
  ops["softmin"] = each_row<softmin>;
  ops["softmin_grad"] = each_row<softmin_grad>;
  ops["log_softmax"] = each_row<log_softmax>;
  ops["log_softmax_grad"] = each_row<log_softmax_grad>;
  ops["logsumexp"] = each_row<logsumexp>;
  ops["logsumexp_grad"] = each_row<logsumexp_grad>;
}

}  // namespace oar::reference
