// `top_k` and `sample` must give the reference's very classes.
#include "backends/reference/decoding.h"
#include "conformance/bounds/bounds.h"
#include "ops/decoding.h"

namespace oar::conformance {
namespace {

// The relative error allowed in the sums of probabilities that top_p is compared with.
constexpr double kMassError = 1e-5;

void top_k_rule(const Analysis& analysis) {
  const Row exact(analysis.exact.arguments().options<oar_top_k_options>().k, 0);
  for (int64_t row = 0; row < analysis.exact.rows(); ++row) {
    analysis.bounds.set_row(decoding::TopK::kIndices, row, exact);
  }
}

// A draw is open only if it would change with a rounding error in those sums.
void sample_rule(const Analysis& analysis) {
  const auto options = analysis.exact.arguments().options<oar_sample_options>();
  for (int64_t row = 0; row < analysis.exact.rows(); ++row) {
    const auto drawn_with = [&](double factor) {
      oar_sample_options nearby = options;
      nearby.top_p *= factor;
      return reference::sampled_class(analysis.exact, row, nearby);
    };
    const bool open = options.top_p < 1 && drawn_with(1 - kMassError) != drawn_with(1 + kMassError);
    analysis.bounds.set(decoding::Sample::kIndices, row, open ? kUnspecified : 0);
  }
}

}  // namespace

void add_decoding_rules(Rules& rules) {
  rules["top_k"] = top_k_rule;
  rules["sample"] = sample_rule;
}

}  // namespace oar::conformance
