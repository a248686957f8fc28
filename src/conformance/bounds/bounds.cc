#include "conformance/bounds/bounds.h"

#include <limits>

#include "conformance/inputs/values.h"

namespace oar::conformance {
namespace {

using Float32 = std::numeric_limits<float>;
using Float64 = std::numeric_limits<double>;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

Rules all_rules() {
  Rules rules;
  add_activation_rules(rules);
  add_pointwise_rules(rules);
  add_softmax_rules(rules);
  add_cross_entropy_rules(rules);
  add_loss_rules(rules);
  add_class_loss_rules(rules);
  add_ctc_rules(rules);
  add_ranking_loss_rules(rules);
  add_head_rules(rules);
  add_shard_rules(rules);
  add_decoding_rules(rules);
  return rules;
}

const Rules& own_rules() {
  static const Rules rules = all_rules();
  return rules;
}

// The most by which the error of flushing a value to 0 can grow, as that value is multiplied by
// each other input and then summed.
double flush_gain(const Arguments& arguments) {
  double gain = 1;
  for (int i = 0; i < arguments.op.input_count(); ++i) {
    if (i != arguments.op.primary && arguments.has(i)) gain *= kLargestFactor;
  }
  const int64_t reduction = arguments.reduction();
  const bool sums = arguments.op.primary == 0 && reduction != OAR_REDUCTION_NONE &&
                    reduction != OAR_REDUCTION_MEAN;
  return sums ? gain * std::max(1.0, static_cast<double>(arguments.primary().size())) : gain;
}

// A reference that is no wider than the kernel rounds and underflows as the kernel does. It can
// still judge by the bounds of a format with fewer digits and less range.
Format judged_format(DType dtype) {
  constexpr Format kCoarseFloat64 = {36, 0x1p-960, Float64::max()};
  const bool is_coarse = dtype == DType::kF64 && !reference::kIsWiderThanFloat64;
  return is_coarse ? kCoarseFloat64 : format_of(compute_type(dtype));
}

}  // namespace

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::kF64: return {Float64::digits, Float64::min(), Float64::max()};
    case DType::kF16: return {11, 0x1p-14, 0x1.FFCp15};
    case DType::kBF16: return {8, Float32::min(), 0x1.FEp127};
    default: return {Float32::digits, Float32::min(), Float32::max()};
  }
}

double Format::ulp(double value) const {
  if (!std::isfinite(value)) return std::abs(value);
  return std::ldexp(1.0, std::ilogb(std::max(std::abs(value), smallest_normal)) + 1 - digits);
}

Bounds::Bounds(const Problem& exact, DType dtype, std::optional<DType> narrowed,
               bool flushes_factors)
    : Bounds(own_rules(), exact, dtype, narrowed, flushes_factors) {}

Bounds Bounds::of_vendor(const Problem& exact, DType dtype) {
  Rules rules;
  add_vendor_rules(rules);
  return {rules, exact, dtype, size_of(dtype) == 2 ? std::optional(dtype) : std::nullopt, false};
}

Bounds::Bounds(const Rules& rules, const Problem& exact, DType dtype, std::optional<DType> narrowed,
               bool flushes_factors)
    : exact_(exact), conditioned_(exact), compute_(judged_format(dtype)) {
  // The bounds start as NaN, which means that the op's declared bound applies. Integer outputs have
  // no NaN, so a rule must bound each of their elements.
  for (auto& output : std::span(conditioned_.operands).subspan(exact.op.input_count())) {
    if (output) output = std::make_shared<Buffer>(output->dtype(), output->tensor().shape);
  }
  const Arguments arguments = exact.bind();
  flush_gain_ = flush_gain(arguments);
  if (const auto rule = rules.find(exact.op.name); rule != rules.end()) {
    rule->second({reference::Call(arguments), reference::Call(conditioned_.bind()), compute_,
                  narrowed, flushes_factors});
  }
}

double Bounds::error_ratio(int output, int64_t i, double got, DType stored) const {
  const double want = exact_.operands[output]->get(i);
  const double conditioned = conditioned_.operands[output]->get(i);
  if (got == want || conditioned == kUnspecified) return 0;
  if (!is_float(stored)) return std::abs(got - want) <= conditioned ? 0 : kUnbounded;
  if (!std::isfinite(want)) return std::isnan(want) && std::isnan(got) ? 0 : kUnbounded;

  const Format format = format_of(stored);
  const double flushed = stored == DType::kF64 ? compute_.smallest_normal : Float32::min();
  double bound = exact_.op.ulps * compute_.ulp(want);
  if (conditioned > bound) bound = conditioned;
  if (std::isinf(bound)) return 0;
  // If nothing can magnify a flush, allow for one only where the result itself is that small.
  if (flush_gain_ > 1 || std::abs(want) < flushed) bound += flushed * flush_gain_;
  const double rounding =
      format.digits < compute_.digits ? format.ulp(std::abs(want) + bound) / 2 : 0;

  if (std::isnan(got)) return kUnbounded;
  if (std::isfinite(got)) {
    const double error = std::abs(got - want) - rounding;
    return error > 0 ? error / bound : 0;
  }
  const double reach = (got > 0 ? want : -want) + bound;
  return reach > compute_.largest || rounded_to(stored, reach) == kUnbounded ? 0 : kUnbounded;
}

}  // namespace oar::conformance
