// Error bounds for CTC. Kernels take the lattice in float64 whatever the dtype, so in float32 its
// errors count only for huge scores. Just the softmax's other classes are in the compute type.
#include <algorithm>

#include "backends/reference/ctc.h"
#include "backends/reference/distribution.h"
#include "conformance/bounds/bounds.h"

namespace oar::conformance {
namespace {

using ctc::Batch;
using reference::Call;

constexpr double kWideEpsilon = 0x1p-52;
// A cell's weight may be flushed where it is this far below its frame's total.
constexpr double kNegligibleOccupancy = 0x1p-960;

// Rounding the argument of an exp moves the result by this many ULPs, beyond the declared ones.
Real growth(Real probability) { return probability > 0 ? 1 - std::log(probability) / 4 : 1; }

class SequenceBounds {
 public:
  SequenceBounds(const Analysis& analysis, const Batch& batch, const Batch::Sequence& sequence)
      : analysis_(analysis),
        solved_(batch, sequence),
        ulps_(analysis.exact.arguments().op.ulps),
        lattice_error_(kWideEpsilon * ulps_ *
                       (static_cast<Real>(sequence.frames + 1) + std::abs(solved_.log_total))) {}

  Real loss() const { return solved_.loss; }
  bool has_gradient() const { return !solved_.occupancies.empty(); }

  Real of_loss() const {
    if (!has_gradient()) return 0;
    Real wide = lattice_error_;
    for (const Real offset : solved_.offsets) wide += kWideEpsilon * ulps_ * std::abs(offset);
    if (solved_.probabilities.empty()) return analysis_.declared(loss()) + wide;

    Real others = 0;
    for (Row row : solved_.probabilities) {
      for (const int64_t k : solved_.states) row[k] = 0;
      for (const Real p : row) others += p * growth(p);
    }
    // A confident prediction's loss is a sum of positive terms, and so has a relative bound.
    const auto frames = static_cast<Real>(solved_.offsets.size());
    if (loss() < (analysis_.compute.digits > 24 ? 0.2 : 0x1p-17)) {
      wide = kWideEpsilon * ulps_ * loss() * (frames + growth(loss() / frames)) +
             frames * analysis_.compute.smallest_normal * solved_.probabilities[0].size();
    }
    return analysis_.declared(loss() + others) + wide;
  }

  // For an upstream gradient of 1.
  Row of_slopes(int64_t frame) const {
    Row bounds = solved_.occupancies[frame];
    // Once exponents are rounded by whole units, nothing is known but that occupancies sum to 1.
    for (Real& bound : bounds) {
      const Real relative = lattice_error_ + kWideEpsilon * ulps_ * growth(bound);
      bound = relative > 0.1 ? 1 : bound * relative + kNegligibleOccupancy;
    }
    if (solved_.probabilities.empty()) return bounds;
    const Row& p = solved_.probabilities[frame];
    for (size_t k = 0; k < p.size(); ++k) {
      bounds[k] +=
          ulps_ * analysis_.epsilon() * p[k] * growth(p[k]) + analysis_.compute.smallest_normal;
    }
    const auto likeliest = std::ranges::max_element(p) - p.begin();
    if (p[likeliest] > 0.8) bounds[likeliest] = reference::sums_of_others(bounds)[likeliest];
    return bounds;
  }

 private:
  const Analysis& analysis_;
  reference::CtcSequence solved_;
  Real ulps_;
  Real lattice_error_;  // relative, in the weight of a likely path
};

void ctc_loss(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const Batch batch(call.arguments());
  Row losses;
  Real total = 0;
  Row gradient(batch.gradient != nullptr ? batch.scores.size() : 0, 0);
  for (const Batch::Sequence& sequence : reference::sequences_of(batch)) {
    const SequenceBounds bounds(analysis, batch, sequence);
    // The exact call is in float64, so `zero_infinity` has spared a loss that overflows float32.
    const bool is_open = batch.options.zero_infinity != 0 && bounds.has_gradient() &&
                         bounds.loss() > analysis.compute.largest;
    losses.push_back(is_open ? reference::kInfinity : bounds.of_loss());
    total += losses.back() * reference::weight_in_reduction(batch, sequence);

    const Real upstream = std::abs(reference::upstream_of(batch, sequence));
    for (int64_t t = 0; !gradient.empty() && bounds.has_gradient() && t < sequence.frames; ++t) {
      const Row row = bounds.of_slopes(t);
      const int64_t first = (t * batch.size() + sequence.number) * batch.classes();
      for (int64_t k = 0; k < batch.classes(); ++k) {
        gradient[first + k] = is_open ? kUnspecified : upstream * row[k];
      }
    }
  }
  const bool reduced = batch.options.reduction != OAR_REDUCTION_NONE;
  analysis.bounds.set_elements(call.find("loss"), reduced ? Row{total} : losses);
  analysis.bounds.set_elements(call.arguments().op.operand_count() - 1, gradient);
}

}  // namespace

void add_ctc_rules(Rules& rules) {
  rules["ctc_loss"] = rules["ctc_loss_grad"] = ctc_loss;
  rules["ctc_loss_with_logits"] = rules["ctc_loss_with_logits_grad"] = ctc_loss;
}

}  // namespace oar::conformance
