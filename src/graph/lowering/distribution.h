#pragma once

#include "graph/lowering/call.h"

namespace oar::graph::lowering {

// The softmax of each row. The maximum and the log-sum stay apart, as in the kernels.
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

// scale x, but infinities pass unchanged.
Expr scaled(const Expr& x, double scale);

// The gradient of the logits, given that of their softmax p.
Expr through_softmax(const Rows& rows, const Expr& upstream, const Expr& p);

// p Σa - a, without the cancellation that a confident and right prediction would bring.
Expr residual(const Rows& rows, const Expr& a, const Expr& p);

}  // namespace oar::graph::lowering
