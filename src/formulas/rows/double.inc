// Lets V be a plain double in the row formulas, for work that is done once for each row. Include
// this after elementary.inc and <cmath>, and before the formulas that use it.

OAR_FORMULA double select(bool condition, double yes, double no) { return condition ? yes : no; }
OAR_FORMULA double zero_if(bool condition, double otherwise) { return condition ? 0 : otherwise; }
OAR_FORMULA double one_if(bool condition) { return condition ? 1 : 0; }
OAR_FORMULA double at_least(double x, double bound) { return x < bound ? bound : x; }
OAR_FORMULA double at_most(double x, double bound) { return x > bound ? bound : x; }
OAR_FORMULA double abs(double x) { return std::fabs(x); }
OAR_FORMULA double mul_add(double a, double b, double c) { return a * b + c; }
OAR_FORMULA double keeping_nan(double x, double value) { return std::isnan(x) ? x : value; }
OAR_FORMULA double weighted(double weight, double value) {
  return weight == 0 && abs(value) == kInfinity ? 0 : weight * value;
}

OAR_FORMULA double log_one_plus(double x) { return std::log1p(x); }
OAR_FORMULA double exp_nonpositive(double x) { return std::exp(x); }
OAR_FORMULA double value_of(ExpParts<double> parts) { return parts.power * (1 + parts.excess); }
OAR_FORMULA ExpParts<double> exp_parts(double x) {
  return x > -kLn2 ? ExpParts<double>{1, std::expm1(x)} : ExpParts<double>{std::exp(x), 0};
}
