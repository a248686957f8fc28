// What the elementwise losses share: weights, ignored elements and reductions.
#include "backends/reference/pointwise_losses.h"

#include <oarlock/loss_options.h>

namespace oar::reference {

LossElements::LossElements(const Call& call) : call_(call), x_(call.arguments().op.primary) {
  const Arguments& arguments = call.arguments();
  for (const OptionDecl& field : arguments.op.options.fields()) {
    if (field.name != "ignore_value") continue;
    ignored_ =
        rounded_to(arguments[x_ + 1].dtype, arguments.option_values.get<double>(field.offset));
  }
  if (arguments.reduction() == OAR_REDUCTION_BATCHMEAN && arguments[x_].rank() > 0) {
    divisor_ = static_cast<Real>(arguments[x_].shape[0]);
  }
  if (arguments.reduction() != OAR_REDUCTION_MEAN) return;
  const std::string& name = arguments.op.name;
  const bool over_weights = name.starts_with("mse_loss") || name.starts_with("l1_loss");
  divisor_ = 0;
  for (int64_t i = 0; i < call.rows(); ++i) {
    if (!ignores(i)) divisor_ += over_weights ? (*this)[i][2] : 1;
  }
}

LossElements::Inputs LossElements::operator[](int64_t i) const {
  Inputs inputs = {1, 1, 1, 1};
  for (int operand = x_; operand < call_.arguments().op.input_count(); ++operand) {
    if (call_.has(operand)) inputs.at(operand - x_) = call_.get(operand, i);
  }
  return inputs;
}

void define_elementwise_loss(Definitions& ops, const std::string& name, TermFunction term_of) {
  ops[name] = ops[name + "_grad"] = [term_of](const Call& call) {
    const Arguments& arguments = call.arguments();
    const LossElements elements(call);
    const int loss = call.find("loss");
    const int first_gradient = call.find("grad_x");
    const bool is_forward = loss >= 0;
    const bool reduced = arguments.reduction() != OAR_REDUCTION_NONE;
    Real total = 0;
    for (int64_t i = 0; i < call.rows(); ++i) {
      const bool ignored = elements.ignores(i);
      const Term term = ignored ? Term{} : term_of(elements[i], arguments);
      const Real upstream = is_forward ? 1 : call.get(0, i);
      const Real factor = ignored ? 0 : divide_upstream(upstream, elements.divisor());
      total += term.loss;
      if (!reduced) call.set(loss, i, term.loss);
      for (int k = 0; k < std::ssize(term.slopes); ++k) {
        call.set(first_gradient + k, i, times(factor, term.slopes.at(k)));
      }
    }
    if (reduced) call.set(loss, 0, total / elements.divisor());
  };
}

}  // namespace oar::reference
