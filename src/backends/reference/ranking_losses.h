// The parts of the ranking losses that their error bounds need too.
#pragma once

#include "backends/reference/call.h"

namespace oar::reference {

// As std::pow, which is very slow in a long double, and so is kept from the usual exponents.
inline Real power(Real x, Real exponent) {
  return exponent == 1 ? x : (exponent == 2 ? x * x : std::pow(x, exponent));
}

// The p-norm. It is computed relative to the largest element, so that no power overflows.
Real norm_of(const Row& vector, Real p);

// Two vectors, each divided by its length, in which eps counts. A length of 0 leaves zeros.
struct Directions {
  Directions(const Call& call, int64_t row);

  Row x;
  Row other;
  Real x_length;
  Real other_length;
  Real cosine = 0;
};

// The differences from - to + eps of two of a triplet's vectors.
struct Edge {
  Edge(const Call& call, int64_t row, std::string_view from, std::string_view to);

  Row differences;
  Real distance;
  Row slopes;  // the distance's derivative by each difference
};

// A row's labels, and for each class whether it is among them.
struct LabelList {
  LabelList(const Call& call, int64_t row);

  std::vector<int64_t> labels;
  std::vector<bool> is_label;
};

}  // namespace oar::reference
