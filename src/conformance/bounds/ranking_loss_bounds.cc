// Error bounds for the cosine, triplet and multilabel margin losses. Where rounding can put a row
// on either side of a kink, its gradient is left open.
#include <oarlock/ranking_loss_options.h>

#include <algorithm>

#include "backends/reference/ranking_losses.h"
#include "backends/reference/row_loss.h"
#include "conformance/bounds/bounds.h"

namespace oar::conformance {
namespace {

using reference::Call;
using reference::kInfinity;

// `bound_of(row, factor)` writes the bounds of a row's gradients, given the size of its upstream
// gradient, and returns the bound of its loss.
template <class BoundOf>
void bound_rows(const Analysis& analysis, BoundOf bound_of) {
  const Call& call = analysis.exact;
  const Real divisor = reference::rows_in_mean(call);
  const bool reduced = call.arguments().reduction() != OAR_REDUCTION_NONE;
  Real total = 0;
  for (int64_t row = 0; row < call.rows(); ++row) {
    const Real upstream = call.find("upstream") >= 0 ? std::abs(call.get(0, row)) : 1;
    const Real bound = bound_of(row, upstream / divisor);
    if (!reduced) analysis.bounds.set(call.find("loss"), row, bound);
    total += bound;
  }
  if (reduced) analysis.bounds.set(call.find("loss"), 0, total / divisor);
}

void cosine_embedding_loss(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const Real margin = call.arguments().options<oar_cosine_embedding_loss_options>().margin;
  bound_rows(analysis, [&](int64_t row, Real factor) -> Real {
    const reference::Directions unit(call, row);
    const Real target = call.get(call.find("target"), row);
    // A product that is tiny beside the largest may vanish.
    const Real vanishing = analysis.compute.smallest_normal / analysis.epsilon();
    Real terms = vanishing;
    for (size_t j = 0; j < unit.x.size(); ++j) terms += std::abs(unit.x[j] * unit.other[j]);
    const Real error = analysis.declared(terms + std::abs(target == 1 ? 1 : margin));
    if (std::abs(target) != 1 || (target == -1 && unit.cosine - margin < -error)) return 0;
    const bool is_open = target == -1 && unit.cosine - margin <= error;
    const auto write = [&](const char* output, const Row& own, const Row& other, Real length) {
      Row bounds(own.size(), kUnspecified);
      for (size_t j = 0; !is_open && j < own.size(); ++j) {
        const Real size = std::abs(other[j]) + terms * std::abs(own[j]) + vanishing;
        bounds[j] = length == 0 ? 0 : analysis.declared(factor * size / length);
      }
      analysis.bounds.set_row(call.find(output), row, bounds);
    };
    write("grad_x", unit.x, unit.other, unit.x_length);
    write("grad_other", unit.other, unit.x, unit.other_length);
    return error;
  });
}

// The errors of one distance and of its slopes.
struct EdgeErrors {
  EdgeErrors(const Analysis& analysis, int64_t row, const char* from, const char* to) {
    const auto options = analysis.exact.arguments().options<oar_triplet_margin_loss_options>();
    const Real p = options.p;
    const reference::Edge edge(analysis.exact, row, from, to);
    distance = edge.distance;
    // Adding eps can cancel a difference, and so bring out its rounding error.
    Row errors = edge.differences;
    for (Real& value : errors) value = analysis.epsilon() * (std::abs(value) + 2 * options.eps);
    const bool has_powers = p != 1 && p != 2 && p != kInfinity;
    const Real growth = has_powers ? 1 + std::log(static_cast<Real>(errors.size())) : 1;
    error = growth * analysis.declared(distance) / 2 + reference::norm_of(errors, p);

    const auto may_be_largest = [&](size_t j) {
      return std::abs(edge.differences[j]) + errors[j] >= distance - error;
    };
    int64_t contenders = 0;
    for (size_t j = 0; j < errors.size(); ++j) contenders += may_be_largest(j) ? 1 : 0;
    for (size_t j = 0; j < errors.size(); ++j) {
      const Real size = std::abs(edge.differences[j]);
      const Real slope = std::abs(edge.slopes[j]);
      const bool sign_is_open = size < errors[j];
      Real bound = analysis.declared(slope) / 2;
      if (p == 1 || p == kInfinity) {
        if (p == 1 ? sign_is_open : may_be_largest(j) && (sign_is_open || contenders > 1))
          bound = 2;
      } else if (distance <= error) {
        bound = error == 0 ? 0 : 2;
      } else {
        const Real ratio =
            (size + errors[j]) / (distance - error) + analysis.compute.smallest_normal;
        const Real highest = reference::power(ratio, p - 1);
        bound += sign_is_open ? 2 * highest : highest - slope;
        if (has_powers && slope > 0) bound += analysis.declared(slope * (p - std::log(slope)));
        bound += analysis.compute.smallest_normal;
      }
      slopes.push_back(bound);
    }
  }

  Real distance;
  Real error;
  Row slopes;
};

void triplet_margin_loss(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const auto options = call.arguments().options<oar_triplet_margin_loss_options>();
  bound_rows(analysis, [&](int64_t row, Real factor) -> Real {
    const EdgeErrors near(analysis, row, "anchor", "positive");
    const EdgeErrors far(analysis, row, "anchor", "negative");
    const EdgeErrors swapped(analysis, row, "positive", "negative");
    const bool is_swapped = options.swap != 0 && swapped.distance < far.distance;
    const EdgeErrors& nearest = is_swapped ? swapped : far;
    const Real shortfall = near.distance - nearest.distance + options.margin;
    const Real error = near.error + nearest.error + analysis.declared(options.margin) / 2;
    if (!std::isfinite(shortfall) || shortfall < -error) return 0;
    const Real gap = std::abs(swapped.distance - far.distance);
    const bool may_tie = options.swap != 0 && gap <= swapped.error + far.error;
    const auto write = [&](const char* output, bool has_near, bool has_nearest) {
      Row bounds(call.classes(), kUnspecified);
      for (size_t j = 0; shortfall > error && !may_tie && j < bounds.size(); ++j) {
        bounds[j] =
            factor * ((has_near ? near.slopes[j] : 0) + (has_nearest ? nearest.slopes[j] : 0));
      }
      analysis.bounds.set_row(call.find(output), row, bounds);
    };
    write("grad_anchor", true, !is_swapped);
    write("grad_positive", true, is_swapped);
    write("grad_negative", false, true);
    return error;
  });
}

void multilabel_margin_loss(const Analysis& analysis) {
  const Call& call = analysis.exact;
  bound_rows(analysis, [&](int64_t row, Real /*factor*/) {
    const Row x = call.get_row(call.find("x"), row);
    const reference::LabelList list(call, row);
    Row bounds(x.size(), 0);
    Real terms = 0;
    for (const int64_t label : list.labels) {
      for (size_t j = 0; j < x.size(); ++j) {
        const Real shortfall = x[j] - x[label] + 1;
        const Real size = std::abs(x[j] - x[label]) + 1;
        const Real error = analysis.epsilon() * size;
        if (list.is_label[j] || !std::isfinite(size) || shortfall < -error) continue;
        terms += size / x.size();
        if (shortfall != 0 && shortfall <= error) bounds[j] = bounds[label] = kUnspecified;
      }
    }
    analysis.bounds.set_row(call.find("grad_x"), row, bounds);
    return analysis.declared(terms);
  });
}

}  // namespace

void add_ranking_loss_rules(Rules& rules) {
  rules["cosine_embedding_loss"] = rules["cosine_embedding_loss_grad"] = cosine_embedding_loss;
  rules["triplet_margin_loss"] = rules["triplet_margin_loss_grad"] = triplet_margin_loss;
  rules["multilabel_margin_loss"] = rules["multilabel_margin_loss_grad"] = multilabel_margin_loss;
}

}  // namespace oar::conformance
