// The cosine, triplet and multilabel margin losses.
#include "backends/reference/ranking_losses.h"

#include <oarlock/ranking_loss_options.h>

#include <algorithm>

#include "backends/reference/row_loss.h"

namespace oar::reference {
namespace {

// Divides the vector by its length, and returns that.
Real normalize(Row& vector, Real eps) {
  vector.push_back(std::sqrt(eps));
  const Real length = norm_of(vector, 2);
  vector.pop_back();
  for (Real& value : vector) value = length == 0 ? 0 : value / length;
  return length;
}

// The slope of max(0, x).
Real step(Real x) { return x > 0 ? 1 : (x <= 0 ? 0 : kNaN); }

// A factor of 0 gives 0 even against NaN.
Real pulled(Real factor, Real slope) { return factor == 0 ? 0 : factor * slope; }

void cosine_embedding_loss(const Call& call) {
  const Real margin = call.arguments().options<oar_cosine_embedding_loss_options>().margin;
  reduce_rows(call, rows_in_mean(call), [&](int64_t row, Real factor) {
    const Directions unit(call, row);
    const Real target = call.get(call.find("target"), row);
    Real loss = std::isnan(target) ? kNaN : 0;
    Real pull = loss;
    if (target == 1) {
      loss = 1 - unit.cosine;
      pull = std::isnan(loss) ? kNaN : -factor;
    } else if (target == -1) {
      loss = at_least(unit.cosine - margin, 0);
      pull = times(step(loss), factor);
    }
    const bool has_no_direction = unit.x_length == 0 || unit.other_length == 0;
    const auto write = [&](const char* output, const Row& own, const Row& other, Real length) {
      Row gradient(own.size());
      for (size_t j = 0; j < own.size(); ++j) {
        const Real slope = has_no_direction ? 0 : (other[j] - unit.cosine * own[j]) / length;
        gradient[j] = pulled(pull, slope);
      }
      call.set_row(call.find(output), row, gradient);
    };
    write("grad_x", unit.x, unit.other, unit.x_length);
    write("grad_other", unit.other, unit.x, unit.other_length);
    return loss;
  });
}

void triplet_margin_loss(const Call& call) {
  const auto options = call.arguments().options<oar_triplet_margin_loss_options>();
  reduce_rows(call, rows_in_mean(call), [&](int64_t row, Real factor) {
    const Edge near(call, row, "anchor", "positive");
    const Edge far(call, row, "anchor", "negative");
    const Edge swapped(call, row, "positive", "negative");
    Real nearest = far.distance;
    Real swapped_part = 0;
    if (options.swap != 0 && !std::isnan(nearest) && !(swapped.distance > nearest)) {
      swapped_part = swapped.distance == nearest ? 0.5 : 1;
      nearest = swapped.distance;
    }
    const Real loss = at_least(near.distance - nearest + options.margin, 0);
    Real pull = times(step(loss), factor);
    if (loss == kInfinity && factor != 0) pull = kNaN;
    Row anchor(call.classes());
    Row positive(call.classes());
    Row negative(call.classes());
    for (size_t j = 0; j < anchor.size(); ++j) {
      const Real of_near = pulled(pull, near.slopes[j]);
      const Real of_far = pulled(pull * (1 - swapped_part), far.slopes[j]);
      const Real of_swapped = pulled(pull * swapped_part, swapped.slopes[j]);
      anchor[j] = of_near - of_far;
      positive[j] = 0 - of_near - of_swapped;
      negative[j] = of_far + of_swapped;
    }
    call.set_row(call.find("grad_anchor"), row, anchor);
    call.set_row(call.find("grad_positive"), row, positive);
    call.set_row(call.find("grad_negative"), row, negative);
    return loss;
  });
}

void multilabel_margin_loss(const Call& call) {
  reduce_rows(call, rows_in_mean(call), [&](int64_t row, Real factor) {
    const Row x = call.get_row(call.find("x"), row);
    const LabelList list(call, row);
    Row gradient(x.size(), 0);
    Real loss = 0;
    for (const int64_t label : list.labels) {
      for (size_t j = 0; j < x.size(); ++j) {
        if (list.is_label[j]) continue;
        const Real shortfall = x[j] - x[label] + 1;
        loss += at_least(shortfall, 0) / x.size();
        gradient[j] += step(shortfall);
        gradient[label] -= step(shortfall);
      }
    }
    for (Real& slope : gradient) slope = times(factor / x.size(), slope);
    call.set_row(call.find("grad_x"), row, gradient);
    return loss;
  });
}

}  // namespace

Real norm_of(const Row& vector, Real p) {
  Real largest = 0;
  for (const Real value : vector) {
    if (std::isnan(value)) return kNaN;
    largest = std::max(largest, std::abs(value));
  }
  if (largest == 0 || largest == kInfinity || p == kInfinity) return largest;
  // A power of two divides exactly, which keeps the exact results that a p of 1 or 2 can have.
  const Real unit = p <= 2 ? std::ldexp(Real{1}, std::ilogb(largest)) : largest;
  Real sum = 0;
  for (const Real value : vector) sum += power(std::abs(value) / unit, p);
  return unit * (p == 2 ? std::sqrt(sum) : power(sum, 1 / p));
}

Directions::Directions(const Call& call, int64_t row)
    : x(call.get_row(call.find("x"), row)), other(call.get_row(call.find("other"), row)) {
  const Real eps = call.arguments().options<oar_cosine_embedding_loss_options>().eps;
  x_length = normalize(x, eps);
  other_length = normalize(other, eps);
  for (size_t j = 0; j < x.size(); ++j) cosine += x[j] * other[j];
}

Edge::Edge(const Call& call, int64_t row, std::string_view from, std::string_view to)
    : differences(call.get_row(call.find(from), row)) {
  const auto options = call.arguments().options<oar_triplet_margin_loss_options>();
  const Row subtracted = call.get_row(call.find(to), row);
  for (size_t j = 0; j < differences.size(); ++j) {
    differences[j] = differences[j] - subtracted[j] + options.eps;
  }
  distance = norm_of(differences, options.p);
  const auto is_largest = [&](Real difference) { return std::abs(difference) == distance; };
  const auto ties = static_cast<Real>(std::ranges::count_if(differences, is_largest));
  for (const Real difference : differences) {
    const Real size = options.p == kInfinity
                          ? (is_largest(difference) ? 1 / ties : 0)
                          : power(std::abs(difference) / distance, options.p - 1);
    slopes.push_back(difference == 0 ? 0 : std::copysign(size, difference));
  }
}

LabelList::LabelList(const Call& call, int64_t row) : is_label(call.classes()) {
  for (int64_t k = 0; k < call.classes(); ++k) {
    const int64_t label = call.label(call.find("target"), row, k);
    if (label == kPadding) break;
    labels.push_back(label);
    is_label[label] = true;
  }
}

void define_ranking_losses(Definitions& ops) {
  ops["cosine_embedding_loss"] = ops["cosine_embedding_loss_grad"] = cosine_embedding_loss;
  ops["triplet_margin_loss"] = ops["triplet_margin_loss_grad"] = triplet_margin_loss;
  ops["multilabel_margin_loss"] = ops["multilabel_margin_loss_grad"] = multilabel_margin_loss;
}

}  // namespace oar::reference
