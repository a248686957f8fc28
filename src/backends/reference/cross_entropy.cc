#include "backends/reference/cross_entropy.h"

#include "backends/reference/families.h"
#include "ops/cross_entropy.h"

namespace oar::reference {
namespace {

oar_cross_entropy_options options_of(const Arguments& arguments) {
  static const OptionsDecl& all = find_op("cross_entropy").options;
  OptionValues values = all.defaults();
  for (const OptionDecl& field : arguments.op.options.fields()) {
    const auto same = std::ranges::find(all.fields(), field.name, &OptionDecl::name);
    if (same == all.fields().end()) continue;
    values.set(same->offset, arguments.option_values.get<uint64_t>(field.offset));
  }
  auto options = values.get<oar_cross_entropy_options>(0);
  options.reduction = arguments.reduction();
  return options;
}

}  // namespace

CrossEntropy::CrossEntropy(const Call& call)
    : call_(call),
      options_(options_of(call.arguments())),
      target_(call.find("target")),
      soft_(is_float(call.arguments()[target_].dtype)),
      weights_(call.get_row(call.find("weight"), 0, 1)),
      divisor_(find_divisor(true)),
      z_divisor_(find_divisor(false)) {}

Real CrossEntropy::find_divisor(bool weighs) const {
  if (options_.reduction != OAR_REDUCTION_MEAN) return 1;
  if (options_.divisor != 0) return options_.divisor;
  const int given = call_.find("divisor");
  if (call_.has(given)) return call_.get(given, 0);
  if (soft_) return static_cast<Real>(call_.rows());
  Real kept = 0;
  for (int64_t row = 0; row < call_.rows(); ++row) {
    if (!ignores(row)) kept += weighs ? weights_[call_.label(target_, row)] : 1;
  }
  return kept;
}

Real CrossEntropy::z_coefficient() const {
  return divisor_ == z_divisor_ ? options_.z_loss : times(options_.z_loss, divisor_ / z_divisor_);
}

bool CrossEntropy::ignores(int64_t row) const {
  return !soft_ && call_.label(target_, row) == options_.ignore_index;
}

Row CrossEntropy::coefficients(int64_t row) const {
  Row a = soft_ ? call_.get_row(target_, row) : Row(call_.classes(), 0);
  if (!soft_) a[call_.label(target_, row)] = 1;
  const Real smoothing = options_.label_smoothing;
  for (size_t j = 0; j < a.size(); ++j) {
    a[j] = times(weights_[j], times(1 - smoothing, a[j]) + smoothing / a.size());
  }
  return a;
}

Real CrossEntropy::loss(int64_t row, const Distribution& softmax) const {
  if (ignores(row)) return 0;
  const Row a = coefficients(row);
  Real sum = times(z_coefficient(), softmax.logsumexp() * softmax.logsumexp());
  for (size_t j = 0; j < a.size(); ++j) sum -= times(a[j], softmax.log_p[j]);
  return sum;
}

namespace {

using cross_entropy::Backward;
using cross_entropy::Forward;

// One row of a call. `logits` is what the slope is taken from.
struct Prediction {
  int64_t row;
  const Row& logits;
  const Row& p;
  Row complement;  // 1 - p
  Real logsumexp;
};

Row logits_gradient(const CrossEntropy& problem, const Prediction& prediction, Real upstream,
                    const Row& softmax_upstream) {
  const Row& p = prediction.p;
  const bool ignored = problem.ignores(prediction.row);
  Row gradient = softmax_upstream.empty() ? Row(p.size(), 0) : through_softmax(softmax_upstream, p);
  if (ignored && softmax_upstream.empty()) return gradient;
  if (!ignored) {
    const Row a = problem.coefficients(prediction.row);
    const Row others = sums_of_others(a);
    const Real factor = divide_upstream(upstream, problem.divisor());
    const Real z_slope = times(divide_upstream(upstream, problem.z_divisor()),
                               2 * problem.options().z_loss * prediction.logsumexp);
    for (size_t j = 0; j < p.size(); ++j) {
      // p Σa - a, arranged so that nothing cancels when the prediction is confident and right.
      gradient[j] += times(factor, times(others[j], p[j]) - times(a[j], prediction.complement[j])) +
                     times(z_slope, p[j]);
    }
  }
  return problem.transform().pass_back(prediction.logits, gradient);
}

void forward(const Call& call) {
  const CrossEntropy problem(call);
  const bool reduced = problem.options().reduction != OAR_REDUCTION_NONE;
  Real total = 0;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row logits = call.get_row(Forward::kLogits, row);
    const Distribution softmax(problem.transformed(logits));
    const Real loss = problem.loss(row, softmax);
    total += loss;
    if (!reduced) call.set(Forward::kLoss, row, loss);
    call.set_row(Forward::kSoftmax, row, softmax.p);
    call.set_row(Forward::kStats, row,
                 problem.ignores(row) ? Row{0, 0} : Row{softmax.max, softmax.log_sum});
    if (!call.has(Forward::kGradLogits)) continue;
    call.set_row(Forward::kGradLogits, row, problem.gradient(row, logits, softmax, 1));
  }
  if (reduced) call.set(Forward::kLoss, 0, total / problem.divisor());
}

Row softmax_upstream_of(const Call& call, int64_t row) {
  constexpr int kOperand = Backward::kSoftmaxUpstream;
  return call.has(kOperand) ? call.get_row(kOperand, row) : Row{};
}

// The saved `stats` are not used: they only save time, and they have been rounded.
void backward(const Call& call) {
  const CrossEntropy problem(call);
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row logits = call.get_row(Backward::kLogits, row);
    const Distribution softmax(problem.transformed(logits));
    const Real upstream = call.get(Backward::kUpstream, row);
    call.set_row(Backward::kGradLogits, row,
                 problem.gradient(row, logits, softmax, upstream, softmax_upstream_of(call, row)));
    if (!call.has(Backward::kGradTarget)) continue;
    const Real unsmoothed = times(divide_upstream(upstream, problem.divisor()),
                                  1 - Real{problem.options().label_smoothing});
    Row gradient = softmax.log_p;
    for (size_t j = 0; j < gradient.size(); ++j) {
      gradient[j] = -times(times(unsmoothed, problem.weights()[j]), gradient[j]);
    }
    call.set_row(Backward::kGradTarget, row, gradient);
  }
}

void backward_from_softmax(const Call& call) {
  const CrossEntropy problem(call);
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Row p = call.get_row(Backward::kLogits, row);
    // Without a soft cap the slope is constant, so p can stand in for the logits.
    Prediction prediction = {row, p, p, p, 0};
    for (Real& value : prediction.complement) value = 1 - value;
    if (problem.options().z_loss != 0) {
      prediction.logsumexp =
          call.get(Backward::kStats, row, 0) + call.get(Backward::kStats, row, 1);
    }
    const Real upstream = call.get(Backward::kUpstream, row);
    call.set_row(Backward::kGradLogits, row,
                 logits_gradient(problem, prediction, upstream, softmax_upstream_of(call, row)));
  }
}

}  // namespace

Row CrossEntropy::gradient(int64_t row, const Row& logits, const Distribution& softmax,
                           Real upstream, const Row& softmax_upstream) const {
  return logits_gradient(*this,
                         {row, logits, softmax.p, sums_of_others(softmax.p), softmax.logsumexp()},
                         upstream, softmax_upstream);
}

void define_cross_entropy(Definitions& ops) {
  ops["cross_entropy"] = forward;
  ops["cross_entropy_grad"] = backward;
  ops["cross_entropy_grad_from_softmax"] = backward_from_softmax;
}

}  // namespace oar::reference
