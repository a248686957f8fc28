#include "ops/families.h"

namespace oar {
namespace {

struct Activation {
  std::string_view name;
  std::string_view saved;  // what the gradient is taken from: "x" or "y"
  double ulps;
  double gradient_ulps;
  OptionsDecl options = {};
};

void declare(std::vector<OpDecl>& ops, const Activation& activation) {
  declare_pair(
      ops,
      {.name = std::string(activation.name),
       .inputs = {elementwise("x", TypeRule::kFloat)},
       .outputs = {elementwise("y")},
       .options = activation.options,
       .ulps = activation.ulps},
      {.inputs = {elementwise("upstream"), elementwise(activation.saved, TypeRule::kFloat)},
       .outputs = {elementwise("grad_x")},
       .ulps = activation.gradient_ulps});
}

}  // namespace

void declare_activations(std::vector<OpDecl>& ops) {
  const OptionsDecl gelu_options = {
      oar_gelu_options OAR_GELU_OPTIONS_INIT,
      {choice_option("approximate", offsetof(oar_gelu_options, approximate), {"none", "tanh"})}};

  declare(ops, {"relu", "y", 0, 0});
  declare(ops, {"tanh", "y", 3, 4});
  declare(ops, {"sigmoid", "y", 3, 3});
  declare(ops, {"silu", "x", 4, 8});
  declare(ops, {"gelu", "x", 4, 8, gelu_options});
}

}  // namespace oar
