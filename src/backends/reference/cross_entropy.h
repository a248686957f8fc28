#pragma once

#include "backends/reference/call.h"
#include "backends/reference/distribution.h"

namespace oar::reference {

// What the cross-entropy ops share, in the notation of docs/ops.md. The head's ops with labels have
// some of the same options and operands, and get the defaults for the rest.
class CrossEntropy {
 public:
  explicit CrossEntropy(const Call& call);

  const oar_cross_entropy_options& options() const { return options_; }
  bool is_soft() const { return soft_; }
  const Row& weights() const { return weights_; }
  // What the sum of the rows' losses is divided by.
  Real divisor() const { return divisor_; }
  // The z-loss term has a divisor of its own, which ignores the class weights.
  Real z_divisor() const { return z_divisor_; }
  // The factor of logsumexp² in a sum that is then divided by divisor().
  Real z_coefficient() const;

  bool ignores(int64_t row) const;
  Row coefficients(int64_t row) const;  // a
  Transform transform() const { return {options_.logit_scale, options_.softcap}; }
  Row transformed(Row logits) const { return transform()(std::move(logits)); }  // z

  // `softmax` is that of the transformed `logits`.
  Real loss(int64_t row, const Distribution& softmax) const;
  // `upstream` is the gradient of the op's loss; `softmax_upstream`, if not empty, that of p.
  Row gradient(int64_t row, const Row& logits, const Distribution& softmax, Real upstream,
               const Row& softmax_upstream = {}) const;

 private:
  Real find_divisor(bool weighs) const;

  const Call& call_;
  oar_cross_entropy_options options_;
  int target_;
  bool soft_;
  Row weights_;
  Real divisor_;
  Real z_divisor_;
};

}  // namespace oar::reference
