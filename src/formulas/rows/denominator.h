// What the sum of a loss's rows is divided by.
#pragma once

namespace oar {

// What a mean multiplies gradients by. It is 0 for a divisor of 0, so that a batch in which every
// row is ignored leaves the model as it is.
constexpr double gradient_factor(double divisor) { return divisor == 0 ? 0 : 1 / divisor; }

// A divisor with its gradient factor, so that kernels need not divide once for each row.
struct Denominator {
  double value = 1;
  double factor = 1;

  static constexpr Denominator of(double divisor) { return {divisor, gradient_factor(divisor)}; }
};

}  // namespace oar
