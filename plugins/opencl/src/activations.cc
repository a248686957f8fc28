#include <oarlock/activations.h>

#include <cmath>

#include "pointwise.h"

namespace oar::opencl {
namespace {

using namespace pointwise;  // NOLINT(google-build-using-namespace)

using ConstantsOf = Constants (*)(const Job&);

// A second formula, used in place of the usual one when `applies` says that the options call for
// it.
struct Alternative {
  bool (*applies)(const Job&) = nullptr;
  Formula formula = {};
};

void add(std::vector<Op>& ops, const std::string& name, const Formula& formula,
         ConstantsOf constants = no_constants, const Alternative& alternative = {}) {
  const Program* usual = &program_of(formula);
  const Program* other =
      alternative.applies != nullptr ? &program_of(alternative.formula) : nullptr;
  for (const bool is_gradient : {false, true}) {
    ops.push_back(
        {is_gradient ? name + "_grad" : name, false, [=, applies = alternative.applies](Job& job) {
           job.run(other != nullptr && applies(job) ? *other : *usual,
                   prepare(job, is_gradient, constants(job)), Walk::kElements);
         }});
  }
}

Formula rectifier(const char* name, int constants = 0) {
  return {.file = "rectifiers.cl", .name = name, .constants = constants};
}

Formula exponential(const char* name, int constants = 0) {
  return {.file = "exponentials.cl", .name = name, .constants = constants};
}

Formula gate(const char* name, int inputs = 1) {
  return {.file = "gates.cl", .name = name, .inputs = inputs, .gradients = inputs};
}

Constants ramp(const Job& job) {
  const auto [size, alpha, beta] = job.options<oar_hardsigmoid_options>();
  if (alpha == 0) return {0, 0, beta, 0, 0};
  const double root = -beta / alpha;
  const double top = (1 - beta) / alpha;
  const bool near = std::abs(root) < 0x1p100;  // else the ramp is too flat to have a root in f32
  return {alpha, near ? root : 0, near ? 0 : beta, std::min(root, top), std::max(root, top)};
}

void add_rectifiers(std::vector<Op>& ops) {
  add(ops, "relu", rectifier("relu"));
  add(ops, "relu6", rectifier("hardtanh", 2), [](const Job&) { return Constants{0, 6}; });
  add(ops, "hardtanh", rectifier("hardtanh", 2),
      fields<&oar_hardtanh_options::min_val, &oar_hardtanh_options::max_val>);
  add(ops, "leaky_relu", rectifier("leaky_relu", 1),
      fields<&oar_leaky_relu_options::negative_slope>);
  add(ops, "threshold", rectifier("threshold", 2),
      fields<&oar_threshold_options::threshold, &oar_threshold_options::value>);
  add(ops, "hardshrink", rectifier("shrink", 2), [](const Job& job) {
    return Constants{job.options<oar_hardshrink_options>().lambd, 0};
  });
  add(ops, "softshrink", rectifier("shrink", 2), [](const Job& job) {
    const auto [size, lambd, bias] = job.options<oar_softshrink_options>();
    return Constants{lambd, std::isnan(bias) ? lambd : bias};
  });
  add(ops, "hardsigmoid", rectifier("hardsigmoid", 5), ramp);
  add(ops, "hardswish", rectifier("hardswish"));
}

void add_exponentials(std::vector<Op>& ops) {
  add(ops, "tanh", exponential("tanh_of"));
  add(ops, "sigmoid", exponential("sigmoid"));
  const Formula unit = exponential("exponential_unit", 4);
  add(ops, "elu", unit, [](const Job& job) {
    const double alpha = job.options<oar_elu_options>().alpha;
    return Constants{1, alpha, 1, alpha};
  });
  add(ops, "selu", unit, [](const Job& job) {
    const auto [size, alpha, gamma] = job.options<oar_selu_options>();
    return Constants{gamma, alpha * gamma, 1, alpha * gamma};
  });
  add(ops, "celu", unit,
      [](const Job& job) {
        const double alpha = job.options<oar_celu_options>().alpha;
        return alpha > 0 ? Constants{1, alpha, 1 / alpha, 1} : Constants{alpha, 1 / alpha};
      },
      {[](const Job& job) { return job.options<oar_celu_options>().alpha < 0; },
       exponential("growing_celu", 2)});
  add(ops, "softplus", exponential("softplus", 3), [](const Job& job) {
    const auto [size, beta, threshold] = job.options<oar_softplus_options>();
    return Constants{beta, 1 / beta, threshold};
  });
  add(ops, "logsigmoid", exponential("logsigmoid"));
  add(ops, "softsign", exponential("softsign"));
  add(ops, "tanhshrink", exponential("tanhshrink"));
}

// The operand in slot `first` holds both of glu's halves. This points slot `second` at the later
// one.
void split_halves(Launch& launch, int first, int second, int64_t element_bytes) {
  Layout& half = launch.plan.operands[second] = launch.plan.operands[first];
  half.byte_offset += half.axis * element_bytes;
  launch.buffers.at(second) = launch.buffers.at(first);
}

void add_gates(std::vector<Op>& ops) {
  const auto is_tanh_form = [](const Job& job) {
    return job.options<oar_gelu_options>().approximate == OAR_GELU_TANH;
  };
  add(ops, "silu", gate("silu"));
  add(ops, "mish", gate("mish"));
  add(ops, "gelu", gate("gelu"), no_constants, {is_tanh_form, gate("gelu_tanh")});
  add(ops, "swiglu", gate("swiglu", 2));
  add(ops, "geglu", gate("geglu", 2), no_constants, {is_tanh_form, gate("geglu_tanh", 2)});

  const Program* glu = &program_of(gate("glu", 2));
  for (const bool is_gradient : {false, true}) {
    ops.push_back({is_gradient ? "glu_grad" : "glu", false, [=](Job& job) {
                     Launch launch = prepare(job, is_gradient, {});
                     const int64_t bytes = job.call.operands[0]->dtype.bits / 8;
                     split_halves(launch, kInputs, kInputs + 1, bytes);
                     if (is_gradient) split_halves(launch, kGradients, kGradients + 1, bytes);
                     job.run(*glu, launch, Walk::kElements);
                   }});
  }
}

}  // namespace

void add_activations(std::vector<Op>& ops) {
  add_rectifiers(ops);
  add_exponentials(ops);
  add_gates(ops);
}

}  // namespace oar::opencl
