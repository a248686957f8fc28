// How far each element of a result may be from the exact value. The declarations give the rules.
#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "backends/reference/call.h"
#include "conformance/runner/problem.h"

namespace oar::conformance {

using reference::Real;
using reference::Row;

struct Format {
  int digits;
  double smallest_normal;
  double largest;

  // The distance between neighbouring numbers at this magnitude.
  double ulp(double value) const;
};

Format format_of(DType dtype);

// A rule computes the error bounds of an op that is ill conditioned, and this is its argument. An
// op without a rule must be within OpDecl::ulps of the exact result.
struct Analysis {
  const reference::Call& exact;   // the inputs, and the exact outputs
  const reference::Call& bounds;  // a rule writes absolute bounds to these outputs
  Format compute;
  std::optional<DType> narrowed = {};  // see narrowed_gradient
  bool flushes_factors = false;        // whether a product may take a subnormal factor for 0

  Real epsilon() const { return std::ldexp(1.0, 1 - compute.digits); }
  // The op's declared ULPs, as an absolute error at this magnitude. For a sum that may cancel, pass
  // the sum of the terms' absolute values.
  Real declared(Real magnitude) const {
    return exact.arguments().op.ulps * compute.ulp(static_cast<double>(magnitude));
  }
};

// Marks an element whose value the op's declaration leaves unspecified. Any value passes.
inline constexpr Real kUnspecified = -1;

using Rules = std::map<std::string_view, void (*)(const Analysis&)>;

void add_activation_rules(Rules& rules);
void add_pointwise_rules(Rules& rules);
void add_softmax_rules(Rules& rules);
void add_cross_entropy_rules(Rules& rules);
void add_loss_rules(Rules& rules);
void add_class_loss_rules(Rules& rules);
void add_ctc_rules(Rules& rules);
void add_ranking_loss_rules(Rules& rules);
void add_head_rules(Rules& rules);
void add_shard_rules(Rules& rules);
void add_decoding_rules(Rules& rules);
// These replace the others for a provider that calls a vendor's library.
void add_vendor_rules(Rules& rules);

// The 16-bit type, if any, to which this device rounds the gradient of the head's logits in this
// call. Only this and `flushes_factors` depend on the device.
std::optional<DType> narrowed_gradient(std::string_view device, const Problem& problem,
                                       bool has_bfloat16_kernel = false);

// Whether the head's student or teacher has hidden states and a weight that are both bfloat16.
bool has_bfloat16_product(const Problem& problem);

class Bounds {
 public:
  // `exact` is the problem in float64, with the reference's outputs. `dtype` is the type that its
  // primary operand has in the call under test.
  Bounds(const Problem& exact, DType dtype, std::optional<DType> narrowed = {},
         bool flushes_factors = false);
  // The same for a provider that calls a vendor's library, whose accuracy is not ours to choose.
  static Bounds of_vendor(const Problem& exact, DType dtype);

  // The error of `got` divided by its bound. The error of rounding to `stored` is not counted.
  double error_ratio(int output, int64_t i, double got, DType stored) const;

 private:
  Bounds(const Rules& rules, const Problem& exact, DType dtype, std::optional<DType> narrowed,
         bool flushes_factors);

  const Problem& exact_;
  Problem conditioned_;
  Format compute_;
  double flush_gain_;
};

}  // namespace oar::conformance
