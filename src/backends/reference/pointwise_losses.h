#pragma once

#include "backends/reference/call.h"

namespace oar::reference {

// The elements of a call to an elementwise loss or to its gradient.
class LossElements {
 public:
  // x, the target and the rest in their declared order, with 1 for an absent one.
  using Inputs = std::array<Real, 4>;

  explicit LossElements(const Call& call);

  Inputs operator[](int64_t i) const;
  bool ignores(int64_t i) const {
    return !std::isnan(ignored_) && call_.get(x_ + 1, i) == ignored_;
  }
  // What the sum of the elements' losses is divided by.
  Real divisor() const { return divisor_; }

 private:
  const Call& call_;
  int x_;
  Real ignored_ = kNaN;
  Real divisor_ = 1;
};

}  // namespace oar::reference
