#pragma once

#include "graph/lowering/call.h"

namespace oar::graph::lowering {

// The softmax of each row. As in the kernels, log p subtracts the maximum and the log-sum one at a
// time, since a large maximum would round the log-sum away if they were added first.
struct Distribution {
  Distribution(const Rows& rows, const Expr& logits);

  Expr logsumexp() const { return max + log_sum; }
  Expr log_p() const { return shifted - log_sum; }

  Expr max;
  Expr shifted;  // logits - max
  Expr exponentials;
  Expr total;
  Expr log_sum;
  Expr p;
};

// Returns scale * x, but leaves infinities unchanged, so that a masked class stays masked.
Expr scaled(const Expr& x, double scale);

// The scale and the soft cap.
struct Transform {
  Expr operator()(const Expr& x) const;
  // The gradient for x, given the one for the result.
  Expr pass_back(const Expr& x, const Expr& gradient) const;

  double scale = 1;
  double cap = 0;  // 0: none
};

// The gradient of the logits, given that of their softmax p.
Expr through_softmax(const Rows& rows, const Expr& upstream, const Expr& p);

// Returns p * sum(a) - a for each row. The class with most of the probability is computed from the
// sums over the other classes, since a confident, correct prediction would make the terms cancel.
Expr residual(const Rows& rows, const Expr& a, const Expr& p);

}  // namespace oar::graph::lowering
