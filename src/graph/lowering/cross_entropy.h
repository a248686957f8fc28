// What cross-entropy, nll_loss and the head share.
#pragma once

#include "graph/lowering/distribution.h"

namespace oar::graph::lowering {

// The logits under the call's scale and cap.
Expr transformed(const Call& call, const Expr& x);

// A call's labels or soft targets, with their weights and what the loss is divided by.
class Target {
 public:
  Target(const Call& call, const Rows& rows);

  const std::optional<Classes>& labels() const { return labels_; }  // none for soft targets
  Expr is_label() const;                                            // for each class
  Expr label_weight() const;                                        // NaN for a bad label
  Expr coefficients() const;  // each class's, under weights and smoothing
  Expr unless_ignored(const Expr& x) const { return ignored_ ? select(*ignored_, 0, x) : x; }

  Expr divisor() const;
  // The z-loss term's mean is over the number of kept rows. Absent where that is divisor().
  std::optional<Expr> z_divisor() const;
  Expr reduce(const Expr& losses) const;
  Expr upstream() const { return rows_.per_row(call_.get_or("upstream", 1)); }
  // The gradient of each row's loss.
  Expr factor() const { return divide_upstream(upstream(), divisor()); }

 private:
  const Call& call_;
  const Rows& rows_;
  std::optional<Classes> labels_;
  std::optional<Expr> ignored_;
};

class CrossEntropy {
 public:
  // `x` are the logits before the scale and the cap.
  CrossEntropy(const Call& call, const Expr& x);
  CrossEntropy(const CrossEntropy&) = delete;

  const Rows& rows() const { return rows_; }
  const Target& target() const { return target_; }
  const Distribution& softmax() const { return softmax_; }

  Expr losses() const;
  Expr stats() const;
  Expr gradient(const Expr& upstream, const std::optional<Expr>& softmax_upstream = {}) const {
    return gradient_from(softmax_.p, softmax_.logsumexp(), upstream, softmax_upstream);
  }
  // Reads x only for the slope of a cap.
  Expr gradient_from(const Expr& p, const Expr& logsumexp, const Expr& upstream,
                     const std::optional<Expr>& softmax_upstream) const;

 private:
  bool is_sparse() const { return target_.labels() && call_.real("label_smoothing") == 0; }

  const Call& call_;
  Expr x_;
  Rows rows_;
  Target target_;
  Distribution softmax_;
};

}  // namespace oar::graph::lowering
