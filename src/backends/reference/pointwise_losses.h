#pragma once

#include "backends/reference/families.h"

namespace oar::reference {

// The elements of a call to an elementwise loss or to its gradient.
class LossElements {
 public:
  // The inputs from x on, in their declared order, with 1 for an absent one.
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

// An element's loss, and its slopes in the order of the _grad op's outputs.
struct Term {
  Real loss = 0;
  std::array<Real, 3> slopes = {};
};

using TermFunction = Term (*)(const LossElements::Inputs&, const Arguments&);

// Defines the op and its _grad op.
void define_elementwise_loss(Definitions& ops, const std::string& name, TermFunction term_of);

Term logistic_term(Real x, Real y, Real weight, Real pos_weight);

}  // namespace oar::reference
