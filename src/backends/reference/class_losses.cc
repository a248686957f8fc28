// The losses of rows along a class axis, other than cross-entropy.
#include <oarlock/loss_options.h>

#include "backends/reference/cross_entropy.h"
#include "backends/reference/pointwise_losses.h"
#include "backends/reference/row_loss.h"

namespace oar::reference {
namespace {

void nll_loss(const Call& call) {
  const CrossEntropy shared(call);
  reduce_rows(call, shared.divisor(), [&](int64_t row, Real factor) {
    Row gradient(call.classes(), 0);
    Real loss = 0;
    if (!shared.ignores(row)) {
      const int64_t label = call.label(call.find("target"), row);
      loss = 0 - times(shared.weights()[label], call.get(call.find("x"), row, label));
      gradient[label] = 0 - times(shared.weights()[label], factor);
    }
    call.set_row(call.find("grad_x"), row, gradient);
    return loss;
  });
}

void multi_margin_loss(const Call& call) {
  const auto options = call.arguments().options<oar_multi_margin_loss_options>();
  const auto p = static_cast<Real>(options.p);
  const Row weights = call.get_row(call.find("weight"), 0, 1);
  reduce_rows(call, rows_in_mean(call), [&](int64_t row, Real factor) {
    const Row x = call.get_row(call.find("x"), row);
    const int64_t label = call.label(call.find("target"), row);
    const Real weight = weights[label] / x.size();
    Row gradient(x.size(), 0);
    Real loss = 0;
    Real slopes = 0;
    for (int64_t j = 0; j < std::ssize(x); ++j) {
      const Real shortfall = x[j] - x[label] + options.margin;
      if (j == label) continue;
      const Real slope =
          shortfall > 0 ? p * std::pow(shortfall, p - 1) : (shortfall <= 0 ? 0 : kNaN);
      loss += std::pow(at_least(shortfall, 0), p);
      slopes += slope;
      gradient[j] = times(times(factor, weight), slope);
    }
    gradient[label] = 0 - times(times(factor, weight), slopes);
    call.set_row(call.find("grad_x"), row, gradient);
    return times(weight, loss);
  });
}

void multilabel_soft_margin_loss(const Call& call) {
  const auto classes = static_cast<Real>(call.classes());
  reduce_rows(call, rows_in_mean(call), [&](int64_t row, Real factor) {
    const Row x = call.get_row(call.find("x"), row);
    const Row y = call.get_row(call.find("target"), row);
    const Row weights = call.get_row(call.find("weight"), row, 1);
    Row grad_x(x.size());
    Row grad_target(x.size());
    Real loss = 0;
    for (size_t j = 0; j < x.size(); ++j) {
      const Term term = logistic_term(x[j], y[j], weights[j], 1);
      loss += term.loss;
      grad_x[j] = times(factor / classes, term.slopes[0]);
      grad_target[j] = times(factor / classes, term.slopes[1]);
    }
    call.set_row(call.find("grad_x"), row, grad_x);
    call.set_row(call.find("grad_target"), row, grad_target);
    return loss / classes;
  });
}

}  // namespace

void define_class_losses(Definitions& ops) {
  ops["nll_loss"] = ops["nll_loss_grad"] = nll_loss;
  ops["multi_margin_loss"] = ops["multi_margin_loss_grad"] = multi_margin_loss;
  ops["multilabel_soft_margin_loss"] = ops["multilabel_soft_margin_loss_grad"] =
      multilabel_soft_margin_loss;
}

}  // namespace oar::reference
