#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/pointwise_losses.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/map/loss_loops-inl.h"
#include "backends/cpu/reduction.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// An entry of the catalogue without its type, so that one driver serves them all.
struct CompiledLoss {
  std::string_view op;
  int input_count;
  bool (*applies)(const LossCall&);
  double (*divisor)(const LossCall&);
  void (*write_constants)(const LossCall&, double* to);
  // Each lacks its outputs.
  Pass loss;
  Pass grad_x_and_loss;
  std::array<Pass, 3> gradients = {};
  Pass divisor_term = {};
};

template <class Form, int kFirst, int kSecond = kNoTerm>
Pass pass_for() {
  Pass pass = {&kLossFormula<Form, kFirst, kSecond>, Pass::kNone};
  constexpr bool kHasLoss = kFirst == kLossTerm || kSecond == kLossTerm;
  if constexpr (kHasLoss && requires { typename Form::ForHardLabels; }) {
    pass.for_hard_labels = &kLossFormula<typename Form::ForHardLabels, kFirst, kSecond>;
  }
  return pass;
}

Pass into(Pass pass, int output, int second_output = Pass::kNone) {
  pass.output = output;
  pass.second_output = second_output;
  return pass;
}

template <class Form>
CompiledLoss compile() {
  const auto write_constants = [](const LossCall& call, double* to) {
    std::ranges::copy(Form::constants(call), to);
  };
  CompiledLoss result = {.op = Form::kOp,
                         .input_count = Form::kInputs,
                         .applies = Form::applies,
                         .divisor = loss_divisor<Form>,
                         .write_constants = write_constants,
                         .loss = pass_for<Form, kLossTerm>(),
                         .grad_x_and_loss = pass_for<Form, 0, kLossTerm>(),
                         .gradients = {pass_for<Form, 0>()}};
  if constexpr (Form::kGradients > 1) result.gradients[1] = pass_for<Form, 1>();
  if constexpr (Form::kGradients > 2) result.gradients[2] = pass_for<Form, 2>();
  if constexpr (Form::kHasDivisorTerm) result.divisor_term = pass_for<Form, kDivisorTerm>();
  return result;
}

const std::vector<CompiledLoss>& compiled_losses() {
  // Never destroyed: another thread may still be in a call while the process exits.
  static const auto* const losses = [] {
    auto* list = new std::vector<CompiledLoss>;
    for_each_elementwise_loss([&](auto form) { list->push_back(compile<decltype(form)>()); });
    return list;
  }();
  return *losses;
}

LossCall describe(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  const OpDecl& op = arguments.op;
  const Tensor& x = arguments.primary();
  bool has_optional_input = false;
  for (int i = 0; i < op.input_count(); ++i) {
    has_optional_input |= op.inputs[i].optional && arguments.has(i);
  }
  return {.options = arguments.option_values.bytes.data(),
          .target_type = to_dlpack(arguments.input(Role::kTarget)->dtype),
          .has_optional_input = has_optional_input,
          .elements = call.loop->count,
          .batch = x.rank() > 0 ? x.shape[0] : 1};
}

// A call's form and divisor, and the arguments of the form's loops.
class Plan {
 public:
  Plan(const KernelCall& call, std::string_view op) {
    const LossCall described = describe(call);
    form_ = &*std::ranges::find_if(compiled_losses(), [&](const CompiledLoss& candidate) {
      return candidate.op == op && candidate.applies(described);
    });
    for (; input_count_ < form_->input_count; ++input_count_) {
      inputs_[input_count_] = call.arguments.op.primary + input_count_;
    }
    form_->write_constants(described, &constants_[1]);
    divisor_ = form_->divisor(described);
    if (divisor_ == kSumOfDivisorTerms) {
      divisor_ = run_map(call, sources(), {into(form_->divisor_term, Pass::kSum)}).value_or(0);
    }
    constants_[0] = gradient_factor(divisor_);
  }

  const CompiledLoss& form() const { return *form_; }
  double divisor() const { return divisor_; }
  Sources sources() const { return {std::span(inputs_).first(input_count_), constants_}; }
  // For the loops that give a gradient alone.
  void add_upstream(int operand) { inputs_[input_count_++] = operand; }
  void scale_gradients(double factor) { constants_[0] *= factor; }

 private:
  const CompiledLoss* form_;
  std::array<int, kMaxFormulaInputs> inputs_ = {};
  int input_count_ = 0;
  std::array<double, kMaxFormulaConstants> constants_ = {};
  double divisor_;
};

oar_status forward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const Arguments& arguments = call.arguments;
  Plan plan(call, arguments.op.name);
  const CompiledLoss& form = plan.form();
  const int output = arguments.op.input_count();
  const bool reduced = arguments.reduction() != OAR_REDUCTION_NONE;
  const int loss = reduced ? Pass::kSum : output;
  const Pass last = arguments.has(output + 1) ? into(form.grad_x_and_loss, output + 1, loss)
                                              : into(form.loss, loss);
  if (arguments.has(output + 2)) plan.add_upstream(Sources::kOnes);
  // The first output comes last, since it may overwrite an input.
  const std::optional<double> sum =
      run_map(call, plan.sources(), {into(form.gradients[1], output + 2), last});
  if (!sum) return OAR_OUT_OF_RANGE;
  if (reduced)
    store_element(arguments[output].data, arguments[output].dtype, *sum / plan.divisor());
  return OAR_OK;
}

oar_status backward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const Arguments& arguments = call.arguments;
  const std::string_view name = arguments.op.name;
  Plan plan(call, name.substr(0, name.rfind('_')));
  const bool reduced = arguments.reduction() != OAR_REDUCTION_NONE;
  plan.add_upstream(reduced ? Sources::kOnes : 0);
  if (reduced) plan.scale_gradients(scalar_of(arguments[0]));
  const auto& gradients = plan.form().gradients;
  const int output = arguments.op.input_count();
  const std::optional<double> done = run_map(
      call, plan.sources(),
      {into(gradients[2], output + 2), into(gradients[1], output + 1), into(gradients[0], output)});
  return done ? OAR_OK : OAR_OUT_OF_RANGE;
}

void add_pointwise_losses(std::vector<Kernel>& kernels) {
  for (const OpDecl& op : all_ops()) {
    if (std::ranges::count(compiled_losses(), op.name, &CompiledLoss::op) == 0) continue;
    add_map(kernels, op.name, forward);
    add_map(kernels, op.gradient, backward);
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kPointwiseLosses = OAR_FOR_EACH_TARGET(add_pointwise_losses);
}
#endif
