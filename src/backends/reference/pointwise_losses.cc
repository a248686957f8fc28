#include "backends/reference/pointwise_losses.h"

#include "backends/reference/families.h"

namespace oar::reference {

LossElements::LossElements(const Call& call) : call_(call), x_(call.arguments().op.primary) {
  const Arguments& arguments = call.arguments();
  for (const OptionDecl& field : arguments.op.options.fields()) {
    if (field.name != "ignore_value") continue;
    ignored_ =
        rounded_to(arguments[x_ + 1].dtype, arguments.option_values.get<double>(field.offset));
  }
  if (arguments.reduction() != OAR_REDUCTION_MEAN) return;
  divisor_ = 0;
  for (int64_t i = 0; i < call.rows(); ++i) divisor_ += ignores(i) ? 0 : 1;
}

LossElements::Inputs LossElements::operator[](int64_t i) const {
  Inputs inputs = {1, 1, 1, 1};
  for (int operand = x_; operand < call_.arguments().op.input_count(); ++operand) {
    if (call_.has(operand)) inputs.at(operand - x_) = call_.get(operand, i);
  }
  return inputs;
}

namespace {

using Inputs = LossElements::Inputs;

struct Term {
  Real loss;
  Real grad_x;
  Real grad_target = 0;
};

Term binary_cross_entropy(const Inputs& inputs) {
  const auto [x, y, weight, unused] = inputs;
  const Real log_x = at_least(std::log(x), -100);
  const Real log_rest = at_least(std::log1p(-x), -100);
  return {times(weight, -(y * log_x + (1 - y) * log_rest)),
          times(weight, (x - y) / at_least(x * (1 - x), 1e-12L)), times(weight, log_rest - log_x)};
}

Term binary_cross_entropy_with_logits(const Inputs& inputs) {
  const auto [x, y, weight, pos_weight] = inputs;
  const Real positive = times(pos_weight, y);
  // pos_weight softplus(-x) - softplus(x), with the two softplus' common part taken out.
  const Real target_slope =
      times(pos_weight - 1, softplus(-std::abs(x))) - times(x < 0 ? pos_weight : 1, x);
  return {times(weight, times(positive, softplus(-x)) + times(1 - y, softplus(x))),
          times(weight, times(1 - y, sigmoid(x)) - times(positive, sigmoid(-x))),
          times(weight, target_slope)};
}

Term hinge_loss(const Inputs& inputs) {
  const Real sign = 2 * inputs[1] - 1;
  const Real shortfall = 1 - sign * inputs[0];
  return {at_least(shortfall, 0), shortfall > 0 ? -sign : (shortfall <= 0 ? 0 : kNaN)};
}

void define(Definitions& ops, const std::string& name, Term (*term_of)(const Inputs&)) {
  ops[name] = [term_of](const Call& call) {
    const LossElements elements(call);
    const int output = call.arguments().op.input_count();
    const bool reduced = call.arguments().reduction() != OAR_REDUCTION_NONE;
    Real total = 0;
    for (int64_t i = 0; i < call.rows(); ++i) {
      const Term term = elements.ignores(i) ? Term{0, 0} : term_of(elements[i]);
      total += term.loss;
      if (!reduced) call.set(output, i, term.loss);
      call.set(output + 1, i, times(share_of(1, elements.divisor()), term.grad_x));
    }
    if (reduced) call.set(output, 0, total / elements.divisor());
  };
  ops[name + "_grad"] = [term_of](const Call& call) {
    const LossElements elements(call);
    const int output = call.arguments().op.input_count();
    for (int64_t i = 0; i < call.rows(); ++i) {
      const bool ignored = elements.ignores(i);
      const Term term = ignored ? Term{0, 0} : term_of(elements[i]);
      const Real factor = ignored ? 0 : share_of(call.get(0, i), elements.divisor());
      call.set(output, i, times(factor, term.grad_x));
      call.set(output + 1, i, times(factor, term.grad_target));
    }
  };
}

}  // namespace

void define_pointwise_losses(Definitions& ops) {
  define(ops, "binary_cross_entropy", binary_cross_entropy);
  define(ops, "binary_cross_entropy_with_logits", binary_cross_entropy_with_logits);
  define(ops, "hinge_loss", hinge_loss);
}

}  // namespace oar::reference
