#pragma once

#include <oarlock/activations.h>

#include "backends/reference/families.h"

namespace oar::reference {

// Calls a formula that may or may not want the call's options.
template <class Formula, class... Values>
Real evaluate(Formula formula, const Call& call, Values... values) {
  if constexpr (std::is_invocable_v<Formula, Values...>) {
    return formula(values...);
  } else {
    return formula(values..., call.arguments());
  }
}

// `forward` takes x; `gradient` takes the upstream gradient and the saved x or y.
template <class Forward, class Gradient>
void define_activation(Definitions& ops, const std::string& name, Forward forward,
                       Gradient gradient) {
  ops[name] = [forward](const Call& call) {
    for (int64_t i = 0; i < call.rows(); ++i) {
      call.set(1, i, evaluate(forward, call, call.get(0, i)));
    }
  };
  ops[name + "_grad"] = [gradient](const Call& call) {
    for (int64_t i = 0; i < call.rows(); ++i) {
      call.set(2, i, evaluate(gradient, call, call.get(0, i), call.get(1, i)));
    }
  };
}

void define_rectifiers(Definitions& ops);

}  // namespace oar::reference
