// What the losses with one value for each row share.
#pragma once

#include "backends/reference/families.h"

namespace oar::reference {

// Serves the forward op and the _grad op. `loss_of(row, factor)` writes the row's gradients, given
// that of its loss, and returns the loss.
template <class LossOf>
void reduce_rows(const Call& call, Real divisor, LossOf loss_of) {
  const int loss = call.find("loss");
  const bool reduced = call.arguments().reduction() != OAR_REDUCTION_NONE;
  Real total = 0;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Real value = loss_of(row, divide_upstream(loss >= 0 ? 1 : call.get(0, row), divisor));
    total += value;
    if (!reduced) call.set(loss, row, value);
  }
  if (reduced) call.set(loss, 0, total / divisor);
}

inline Real rows_in_mean(const Call& call) {
  return call.arguments().reduction() == OAR_REDUCTION_MEAN ? static_cast<Real>(call.rows()) : 1;
}

}  // namespace oar::reference
