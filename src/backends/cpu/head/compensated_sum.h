#pragma once

#include <cmath>

namespace oar::cpu::head {

// Kahan's sum, whose error does not grow with the count. A long double would not do: on x86 it
// follows the caller's rounding mode, which FloatMode does not reach.
class CompensatedSum {
 public:
  void operator+=(double term) {
    const double corrected = term - error_;
    const double sum = sum_ + corrected;
    error_ = std::isfinite(sum) ? (sum - sum_) - corrected : 0;
    sum_ = sum;
  }

  double value() const { return sum_; }

 private:
  double sum_ = 0;
  double error_ = 0;
};

}  // namespace oar::cpu::head
