#include <oarlock/activations.h>

#include <cmath>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/families.h"

namespace oar {
namespace {

using Check = void (*)(const Arguments&);

struct Activation {
  std::string_view name;
  std::string_view saved;  // what the gradient is taken from: "x" or "y"
  double ulps;
  double gradient_ulps;
  OptionsDecl options = {};
  Check check = nullptr;
};

void declare(std::vector<OpDecl>& ops, const Activation& activation) {
  declare_pair(
      ops,
      {.name = std::string(activation.name),
       .inputs = {elementwise("x", TypeRule::kFloat)},
       .outputs = {elementwise("y")},
       .options = activation.options,
       .check = activation.check,
       .ulps = activation.ulps},
      {.inputs = {elementwise("upstream"), elementwise(activation.saved, TypeRule::kFloat)},
       .outputs = {elementwise("grad_x")},
       .check = activation.check,
       .ulps = activation.gradient_ulps});
}

// activation(gate) * up
void declare_gate(std::vector<OpDecl>& ops, std::string_view name, const OptionsDecl& options) {
  const OperandDecl gate = elementwise("gate", TypeRule::kFloat);
  const OperandDecl up = {.name = "up", .extent = Extent::kBroadcast, .in_place = true};
  declare_pair(ops,
               {.name = std::string(name),
                .inputs = {gate, up},
                .outputs = {elementwise("y")},
                .options = options,
                .ulps = 8},
               {.inputs = {elementwise("upstream"), gate, up},
                .outputs = {optional(elementwise("grad_gate")), optional(elementwise("grad_up"))},
                .ulps = 10});
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A field of a struct that holds only numbers. numbers() gives it its offset.
OptionDecl finite(std::string_view name, double lowest = -OptionDecl::kLargest) {
  return {name, OptionDecl::Kind::kReal, 0, lowest};
}
OptionDecl unbounded(std::string_view name) {
  return {name, OptionDecl::Kind::kReal, 0, -kInfinity, kInfinity};
}
OptionDecl or_none(std::string_view name) { return {name, OptionDecl::Kind::kOptionalReal, 0}; }

template <class Struct>
OptionsDecl numbers(const Struct& defaults, std::vector<OptionDecl> fields) {
  for (size_t i = 0; i < fields.size(); ++i) fields[i].offset = sizeof(size_t) + i * sizeof(double);
  return {defaults, std::move(fields)};
}

// Kernels multiply by its inverse.
void check_invertible(std::string_view name, double value) {
  if (std::abs(value) >= OptionDecl::kSmallestPositive) return;
  fail(OAR_INVALID_ARGUMENT, name, ": expected a number that is not 0 in float32, got ",
       number_text(value));
}

void check_celu(const Arguments& arguments) {
  check_invertible("alpha", arguments.options<oar_celu_options>().alpha);
}

void check_selu(const Arguments& arguments) {
  const auto options = arguments.options<oar_selu_options>();
  if (std::abs(options.alpha * options.gamma) <= OptionDecl::kLargest) return;
  fail(OAR_INVALID_ARGUMENT, "alpha: expected a product with gamma in float32's range, got ",
       number_text(options.alpha), " and ", number_text(options.gamma));
}

void check_not_nan(std::string_view name, double value) {
  if (std::isnan(value)) fail(OAR_INVALID_ARGUMENT, name, ": expected a number, got nan");
}

void check_softplus(const Arguments& arguments) {
  const auto options = arguments.options<oar_softplus_options>();
  check_invertible("beta", options.beta);
  check_not_nan("threshold", options.threshold);
}

void check_threshold(const Arguments& arguments) {
  check_not_nan("threshold", arguments.options<oar_threshold_options>().threshold);
}

void check_hardtanh(const Arguments& arguments) {
  const auto options = arguments.options<oar_hardtanh_options>();
  check_not_nan("max_val", options.max_val);
  if (options.min_val <= options.max_val) return;
  fail(OAR_INVALID_ARGUMENT, "min_val: expected at most max_val, ", number_text(options.max_val),
       ", got ", number_text(options.min_val));
}

// Summed and kept dimensions never merge, however the tensors are packed.
void check_weight_fits_a_loop(const Arguments& arguments) {
  const Dims& shape = arguments.primary().shape;
  const Dims& weight = arguments[arguments.op.primary + 1].shape;
  const int lacking = shape.size() - weight.size();
  int groups = 0;
  bool was_summed = false;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    const bool summed = d < lacking || weight[d - lacking] == 1;
    if (groups == 0 || summed != was_summed || shape[d] == 0) ++groups;
    was_summed = summed;
  }
  if (groups <= kMaxLoopRank) return;
  fail(OAR_INVALID_ARGUMENT, "weight: expected at most ", kMaxLoopRank - 1,
       " changes between broadcast and full dimensions for x of shape ", shape, ", got ", weight);
}

void declare_prelu(std::vector<OpDecl>& ops) {
  const OperandDecl x = elementwise("x", TypeRule::kFloat);
  const OperandDecl weight = {"weight", Extent::kBroadcast, TypeRule::kFloat};
  declare_pair(ops,
               {.name = "prelu", .inputs = {x, weight}, .outputs = {elementwise("y")}, .ulps = 2},
               {.inputs = {elementwise("upstream"), x, weight},
                .outputs = {optional(elementwise("grad_x")),
                            optional({"grad_weight", Extent::kBroadcast, TypeRule::kOfInput})},
                .check = check_weight_fits_a_loop,
                .ulps = 2});
}

void declare_glu(std::vector<OpDecl>& ops) {
  const OperandDecl x = elementwise("x", TypeRule::kFloat);
  declare_pair(ops,
               {.name = "glu",
                .inputs = {x},
                .outputs = {{"y", Extent::kHalved}},
                .options = {oar_glu_options OAR_GLU_OPTIONS_INIT,
                            {axis_option(offsetof(oar_glu_options, axis))}},
                .ulps = 6},
               {.inputs = {{"upstream", Extent::kHalved}, x},
                .outputs = {elementwise("grad_x")},
                .ulps = 10});
}

}  // namespace

void declare_activations(std::vector<OpDecl>& ops) {
  const OptionsDecl gelu_options = {
      oar_gelu_options OAR_GELU_OPTIONS_INIT,
      {choice_option("approximate", offsetof(oar_gelu_options, approximate), {"none", "tanh"})}};

#define OAR_NUMBERS(op, OP, ...) numbers(oar_##op##_options OAR_##OP##_OPTIONS_INIT, {__VA_ARGS__})
  declare(ops, {"relu", "y", 0, 0});
  declare(ops, {"tanh", "y", 3, 4});
  declare(ops, {"sigmoid", "y", 3, 3});
  declare(ops, {"silu", "x", 4, 8});
  declare(ops, {"gelu", "x", 4, 8, gelu_options});
  declare(ops, {"relu6", "x", 0, 0});
  declare(ops,
          {"leaky_relu", "x", 2, 2, OAR_NUMBERS(leaky_relu, LEAKY_RELU, finite("negative_slope"))});
  declare(ops, {"elu", "x", 4, 5, OAR_NUMBERS(elu, ELU, finite("alpha"))});
  declare(ops, {"celu", "x", 6, 5, OAR_NUMBERS(celu, CELU, finite("alpha")), check_celu});
  declare(ops, {"selu", "x", 4, 5, OAR_NUMBERS(selu, SELU, finite("alpha"), finite("gamma")),
                check_selu});
  declare(ops, {"softplus", "x", 6, 6,
                OAR_NUMBERS(softplus, SOFTPLUS, finite("beta"), unbounded("threshold")),
                check_softplus});
  declare(ops, {"softsign", "x", 2, 4});
  declare(ops, {"mish", "x", 6, 10});
  declare(ops, {"logsigmoid", "x", 4, 6});
  declare(ops, {"hardtanh", "x", 0, 0,
                OAR_NUMBERS(hardtanh, HARDTANH, unbounded("min_val"), unbounded("max_val")),
                check_hardtanh});
  declare(ops, {"hardsigmoid", "x", 3, 2,
                OAR_NUMBERS(hardsigmoid, HARDSIGMOID, finite("alpha"), finite("beta"))});
  declare(ops, {"hardswish", "x", 3, 3});
  declare(ops, {"hardshrink", "x", 0, 0, OAR_NUMBERS(hardshrink, HARDSHRINK, finite("lambd"))});
  declare(ops, {"softshrink", "x", 1, 0,
                OAR_NUMBERS(softshrink, SOFTSHRINK, finite("lambd", 0), or_none("bias"))});
  declare(ops, {"tanhshrink", "x", 6, 10});
  declare(ops, {"threshold", "x", 0, 0,
                OAR_NUMBERS(threshold, THRESHOLD, unbounded("threshold"), unbounded("value")),
                check_threshold});
#undef OAR_NUMBERS
  declare_prelu(ops);
  declare_glu(ops);
  declare_gate(ops, "swiglu", {});
  declare_gate(ops, "geglu", gelu_options);
}

}  // namespace oar
