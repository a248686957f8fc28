// Checks a device against the reference, over ops, dtypes, layouts, options and edge values.
#pragma once

#include <string>
#include <vector>

#include "runtime/registry.h"

namespace oar::conformance {

struct Request {
  std::string device;
  std::string provider = {};  // empty: the device's default
  std::string op = {};        // empty: all
  int one_in = 1;             // runs one in this many cases: see is_sampled
};

struct OpReport {
  std::string op;
  DType dtype;
  bool supported;
  int64_t cases;
  double worst;                       // the largest error / bound: above 1 is a failure
  std::vector<std::string> failures;  // one for each case that failed
  int64_t declined = 0;               // further cases, which a plug-in's `supports` turned down
  // False for float64 where long double is no wider. The values then need only about ten digits.
  bool has_full_bounds = true;
};

// One report for each op and float type. The cases are the same on every run. `registry` must hold
// the reference too. Throws Error for an unknown device, provider or op.
std::vector<OpReport> check(const Registry& registry, const Request& request);

}  // namespace oar::conformance
