#pragma once

#include "backends/reference/call.h"

namespace oar::reference {

// What the three cross-entropy ops share, in the notation of docs/ops.md.
class CrossEntropy {
 public:
  explicit CrossEntropy(const Call& call);

  const oar_cross_entropy_options& options() const { return options_; }
  bool is_soft() const { return soft_; }
  const Row& weights() const { return weights_; }
  // What the sum of the rows' losses is divided by.
  Real divisor() const { return divisor_; }

  bool ignores(int64_t row) const;
  Row coefficients(int64_t row) const;  // a
  Row transformed(Row logits) const;    // z
  Real slope(Real logit) const;         // dz / dx

 private:
  Real find_divisor() const;

  const Call& call_;
  oar_cross_entropy_options options_;
  int target_;
  bool soft_;
  Row weights_;
  Real divisor_;
};

}  // namespace oar::reference
