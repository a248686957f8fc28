// The loss of linear_kl_div, from both models' logits at the temperature.
#pragma once

#include "graph/lowering/distribution.h"

namespace oar::graph::lowering {

struct Divergence {
  Expr losses;  // one for each row
  Expr slopes;  // their gradient for the student's logits
};

Divergence divergence(double beta, const Rows& rows, const Expr& z, const Expr& teacher_z);

// `top_z` has an entry for each of `classes`.
Divergence divergence_from_top_k(const Call& call, const Rows& rows, const Expr& z,
                                 const Expr& top_z, const Classes& classes);

}  // namespace oar::graph::lowering
