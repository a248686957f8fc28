#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pointwise_losses.cc"
#include "backends/cpu/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#include <cmath>

#include "backends/cpu/map-inl.h"
#include "backends/cpu/reduction.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/losses.inc"

namespace {

// A loss's formulas for one call. A gradient's formula takes the upstream, then the loss's
// arguments.
struct Loss {
  const Formula* value;
  const Formula* grad_x;
  const Formula* grad_target = nullptr;
  const Formula* value_for_hard_labels = nullptr;
  std::optional<double> ignored_target = {};  // a last argument, if the formulas take one
};

Loss on_probabilities(const Arguments& /*arguments*/) {
  return {&OAR_COMPILED(binary_cross_entropy), &OAR_COMPILED(binary_cross_entropy_grad),
          &OAR_COMPILED(binary_cross_entropy_target_grad),
          &OAR_COMPILED(binary_cross_entropy_of_label)};
}

Loss on_logits(const Arguments& arguments) {
  const int target = arguments.op.primary + 1;
  const double ignored =
      rounded_to(arguments[target].dtype,
                 arguments.options<oar_binary_cross_entropy_with_logits_options>().ignore_value);
  const bool plain =
      !arguments.has(target + 1) && !arguments.has(target + 2) && std::isnan(ignored);
  return {
      .value = plain ? &OAR_COMPILED(plain_logistic_loss) : &OAR_COMPILED(logistic_loss),
      .grad_x = plain ? &OAR_COMPILED(plain_logistic_loss_grad) : &OAR_COMPILED(logistic_loss_grad),
      .grad_target = &OAR_COMPILED(logistic_loss_target_grad),
      .ignored_target = ignored};
}

Loss hinge(const Arguments& /*arguments*/) {
  return {&OAR_COMPILED(hinge_loss), &OAR_COMPILED(hinge_loss_grad)};
}

// What the sum of the losses is divided by.
double find_divisor(const KernelCall& call, const Loss& loss) {
  if (call.arguments.reduction() != OAR_REDUCTION_MEAN) return 1;
  const double ignored = loss.ignored_target.value_or(kNaN);
  if (std::isnan(ignored)) return static_cast<double>(call.loop->count);
  const std::array<Source, 2> sources = {{{call.arguments.op.primary + 1}, constant(ignored)}};
  return run_map(call, sources, {{&OAR_COMPILED(is_kept), Pass::kSum}}).value_or(0);
}

template <Loss (*kChoose)(const Arguments&)>
oar_status forward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const Arguments& arguments = call.arguments;
  const Loss loss = kChoose(arguments);
  const double divisor = find_divisor(call, loss);
  Sources sources(arguments, constant(gradient_factor(divisor)));
  if (loss.ignored_target) sources.push_back(constant(*loss.ignored_target));
  const int output = arguments.op.input_count();
  const bool reduced = arguments.reduction() != OAR_REDUCTION_NONE;
  // The first output comes last, since it may overwrite an input.
  const std::optional<double> sum =
      run_map(call, sources.all(),
              {{loss.grad_x, output + 1},
               {loss.value, reduced ? Pass::kSum : output, 1, loss.value_for_hard_labels}});
  if (!sum) return OAR_OUT_OF_RANGE;
  if (reduced) store_element(arguments[output].data, arguments[output].dtype, *sum / divisor);
  return OAR_OK;
}

template <Loss (*kChoose)(const Arguments&)>
oar_status backward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const Arguments& arguments = call.arguments;
  const Loss loss = kChoose(arguments);
  Sources sources(arguments);
  if (loss.ignored_target) sources.push_back(constant(*loss.ignored_target));
  if (arguments.reduction() == OAR_REDUCTION_MEAN) {
    sources.items[0] =
        constant(scalar_of(arguments[0]) * gradient_factor(find_divisor(call, loss)));
  }
  const int output = arguments.op.input_count();
  const bool in_domain =
      run_map(call, sources.all(), {{loss.grad_target, output + 1}, {loss.grad_x, output}})
          .has_value();
  return in_domain ? OAR_OK : OAR_OUT_OF_RANGE;
}

void add_pointwise_losses(std::vector<Kernel>& kernels) {
  add_map(kernels, "binary_cross_entropy", forward<on_probabilities>);
  add_map(kernels, "binary_cross_entropy_grad", backward<on_probabilities>);
  add_map(kernels, "binary_cross_entropy_with_logits", forward<on_logits>);
  add_map(kernels, "binary_cross_entropy_with_logits_grad", backward<on_logits>);
  add_map(kernels, "hinge_loss", forward<hinge>);
  add_map(kernels, "hinge_loss_grad", backward<hinge>);
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kPointwiseLosses = OAR_FOR_EACH_TARGET(add_pointwise_losses);
}
#endif
