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
namespace {

// What a loss adds to its op's inputs: constant arguments, and the count that a mean divides by.
struct Terms {
  Sources sources;
  double count;
};

Terms every_element(const KernelCall& call) {
  return {Sources(call.arguments), static_cast<double>(call.loop->count)};
}

Terms unless_ignored(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  const int target = arguments.op.primary + 1;
  const double given =
      arguments.options<oar_binary_cross_entropy_with_logits_options>().ignore_value;
  const Source ignored = constant(rounded_to(arguments[target].dtype, given));
  Terms terms = every_element(call);
  terms.sources.push_back(ignored);
  if (!std::isnan(given) && arguments.reduction() == OAR_REDUCTION_MEAN) {
    const std::array<Source, 2> sources = {{{target}, ignored}};
    terms.count = run_map(call, OAR_COMPILED(is_kept), sources, kSumOnly).value_or(0);
  }
  return terms;
}

template <Terms (*kTerms)(const KernelCall&), const Formula& kLoss>
oar_status forward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const Arguments& arguments = call.arguments;
  const Terms terms = kTerms(call);
  const int loss = arguments.op.input_count();
  const bool reduced = arguments.reduction() != OAR_REDUCTION_NONE;
  const std::optional<double> sum =
      run_map(call, kLoss, terms.sources.all(), reduced ? kSumOnly : loss);
  if (!sum) return OAR_OUT_OF_RANGE;
  if (reduced) {
    const double divisor = arguments.reduction() == OAR_REDUCTION_MEAN ? terms.count : 1;
    store_element(arguments[loss].data, arguments[loss].dtype, *sum / divisor);
  }
  return OAR_OK;
}

// One formula for each of the op's outputs.
template <Terms (*kTerms)(const KernelCall&), const Formula&... kGradients>
oar_status backward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const Arguments& arguments = call.arguments;
  Terms terms = kTerms(call);
  if (arguments.reduction() == OAR_REDUCTION_MEAN) {
    terms.sources.items[0] = constant(scalar_of(arguments[0]) * gradient_factor(terms.count));
  }
  // The first output comes last, since it may overwrite an input.
  const std::array gradients = {&kGradients...};
  for (int i = static_cast<int>(gradients.size()) - 1; i >= 0; --i) {
    const int output = arguments.op.input_count() + i;
    if (arguments.has(output) && !run_map(call, *gradients[i], terms.sources.all(), output)) {
      return OAR_OUT_OF_RANGE;
    }
  }
  return OAR_OK;
}

// Binary cross-entropy with logits has a shorter formula for calls with no weights, no ignored
// value and no gradient for the target.
template <KernelFunction kPlain, KernelFunction kGeneral>
oar_status plain_if_possible(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  const int weight = arguments.op.primary + 2;
  const bool plain =
      !arguments.has(weight) && !arguments.has(weight + 1) &&
      !arguments.has(arguments.op.input_count() + 1) &&
      std::isnan(arguments.options<oar_binary_cross_entropy_with_logits_options>().ignore_value);
  return plain ? kPlain(call) : kGeneral(call);
}

void add_pointwise_losses(std::vector<Kernel>& kernels) {
  add_map(kernels, "binary_cross_entropy",
          forward<every_element, OAR_COMPILED(binary_cross_entropy)>);
  add_map(kernels, "binary_cross_entropy_grad",
          backward<every_element, OAR_COMPILED(binary_cross_entropy_grad),
                   OAR_COMPILED(binary_cross_entropy_target_grad)>);
  add_map(kernels, "binary_cross_entropy_with_logits",
          plain_if_possible<forward<every_element, OAR_COMPILED(plain_logistic_loss)>,
                            forward<unless_ignored, OAR_COMPILED(logistic_loss)>>);
  add_map(kernels, "binary_cross_entropy_with_logits_grad",
          plain_if_possible<backward<every_element, OAR_COMPILED(plain_logistic_loss_grad)>,
                            backward<unless_ignored, OAR_COMPILED(logistic_loss_grad),
                                     OAR_COMPILED(logistic_loss_target_grad)>>);
  add_map(kernels, "hinge_loss", forward<every_element, OAR_COMPILED(hinge_loss)>);
  add_map(kernels, "hinge_loss_grad", backward<every_element, OAR_COMPILED(hinge_loss_grad)>);
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kPointwiseLosses = OAR_FOR_EACH_TARGET(add_pointwise_losses);
}
#endif
