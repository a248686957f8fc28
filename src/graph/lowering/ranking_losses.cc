// The cosine, triplet and multilabel margin losses.
#include <cmath>

#include "graph/lowering/call.h"

namespace oar::graph::lowering {
namespace {

// For x >= 0 and an exponent above 0. The select keeps the derivatives finite at 0.
Expr power(const Expr& x, double exponent) {
  return exponent == 1 ? x : select(equal(x, 0), 0, exp(log(x) * exponent));
}

// What a row is divided by before its powers are taken. It cancels out of every result, and so of
// every derivative.
Expr unit_of(const Expr& largest) {
  return select(largest < kInfinity, select(largest > 0, largest, 1), 1);
}

// A factor of 0 gives 0 for any slope, so that a row without loss cannot spoil the gradient. The
// product is kept wherever it is a number, since it has a derivative by the factor.
Expr pulled(const Expr& factor, const Expr& slope) {
  const Expr product = factor * slope;
  return select(equal(product, product), product, select(equal(factor, 0), 0, product));
}

// Sets the loss from each row's, and returns the upstream gradient of each row's.
Expr reduce(Call& call, const Rows& rows, const Expr& losses) {
  const Expr divisor = call.reduction() == OAR_REDUCTION_MEAN ? rows.rows() : 1;
  const bool is_reduced = call.reduction() != OAR_REDUCTION_NONE;
  call.set("loss", is_reduced ? sum_all(losses) / divisor : rows.squeezed(losses));
  return broadcast(divide_upstream(rows.per_row(call.get_or("upstream", 1)), divisor), losses);
}

// A vector divided by its length, in which eps counts.
struct Direction {
  Expr values;
  Expr length;
};

Direction direction_of(const Rows& rows, const Expr& x, double eps) {
  const Expr unit = unit_of(at_least(max(abs(x), rows.axis()), std::sqrt(eps)));
  const Expr scaled = x / unit;
  const Expr scaled_eps = std::sqrt(eps) / unit;
  const Expr root = power(rows.sum(scaled * scaled) + scaled_eps * scaled_eps, 0.5);
  return {select(equal(root, 0), 0, scaled / root), root * unit};
}

void cosine_embedding_loss(Call& call) {
  const Rows rows(call, call.primary());
  const Direction x = direction_of(rows, Rows::full(call.get("x")), call.real("eps"));
  const Direction other = direction_of(rows, Rows::full(call.get("other")), call.real("eps"));
  const Expr target = rows.per_row(call.get("target"));
  const Expr cosine = rows.sum(x.values * other.values);
  const Expr excess = cosine - call.real("margin");
  const auto by_target = [&](const Expr& similar, const Expr& dissimilar) {
    return select(equal(target, 1), similar,
                  select(equal(target, -1), dissimilar, keeping_nan(target, 0)));
  };
  const Expr upstream =
      reduce(call, rows, by_target(1 - cosine, select(excess > 0, excess, keeping_nan(excess, 0))));
  const Expr pull = by_target(keeping_nan(cosine, -upstream), times(step(excess), upstream));
  const auto gradient = [&](const Direction& own, const Direction& second) {
    const Expr slope = (second.values - cosine * own.values) / own.length;
    return pulled(pull, select(equal(own.length, 0), 0, slope));
  };
  call.set("grad_x", gradient(x, other));
  call.set("grad_other", gradient(other, x));
}

struct Distance {
  Expr value;
  Expr slopes;  // by each difference
};

Distance distance_of(const Call& call, const Rows& rows, const char* from, const char* to) {
  const double p = call.real("p");
  const Expr differences = Rows::full(call.get(from) - call.get(to) + call.real("eps"));
  const Expr sizes = abs(differences);
  if (p == 1) return {rows.sum(sizes), sign(differences)};
  const Expr largest = max(sizes, rows.axis());
  if (p == kInfinity) {
    const Expr is_largest = select(equal(sizes, largest), 1, 0, call.dtype());
    return {keeping_nan(rows.sum(sizes), largest),
            sign(differences) * is_largest / rows.sum(is_largest)};
  }
  const Expr unit = unit_of(largest);
  const Expr scaled = differences / unit;
  const Expr slopes = p == 2 ? scaled : sign(scaled) * power(abs(scaled), p - 1);
  const Expr sum = rows.sum(slopes * scaled);
  const Expr root = power(sum, 1 / p);
  return {root * unit, select(equal(sum, 0), 0, slopes * (root / sum))};
}

void triplet_margin_loss(Call& call) {
  const Rows rows(call, call.primary());
  const Distance near = distance_of(call, rows, "anchor", "positive");
  const Distance far = distance_of(call, rows, "anchor", "negative");
  const Distance swapped = distance_of(call, rows, "positive", "negative");
  const bool swaps = call.integer("swap") != 0;
  const Expr is_tie = equal(swapped.value, far.value);
  const Expr swapped_part =
      swaps ? select(is_tie, 0.5, select(swapped.value < far.value, 1, 0, call.dtype())) : 0;
  const Expr smaller = keeping_nan(swapped.value, at_most(far.value, swapped.value));
  const Expr nearest =
      swaps ? select(is_tie, far.value * 0.5 + swapped.value * 0.5, smaller) : far.value;
  const Expr shortfall = near.value - nearest + call.real("margin");
  const Expr upstream =
      reduce(call, rows, select(shortfall > 0, shortfall, keeping_nan(shortfall, 0)));
  const Expr pull = select(equal(shortfall, kInfinity), times(upstream, kInfinity) * 0,
                           times(step(shortfall), upstream));
  const Expr of_near = pulled(pull, near.slopes);
  const Expr of_far = pulled(pull * (1 - swapped_part), far.slopes);
  const Expr of_swapped = swaps ? pulled(pull * swapped_part, swapped.slopes) : 0;
  call.set("grad_anchor", of_near - of_far);
  call.set("grad_positive", -of_near - of_swapped);
  call.set("grad_negative", of_far + of_swapped);
}

// There is no loop among the primitives, so every class is paired with every other, in a further
// dimension after the axis.
void multilabel_margin_loss(Call& call) {
  const Expr x = Rows::full(call.get("x"));
  const Rows rows(call, x);
  const int axis = rows.axis();
  const Expr target = cast(Rows::full(call.raw("target")), DType::kI64);
  const Expr places = cast(rows.class_numbers(), call.dtype());
  const Expr end = -max(-select(equal(target, kPadding), places, rows.classes()), axis);
  const Expr is_listed = places < end;
  const Classes labels(rows, select(is_listed, target, 0), call.dtype());
  const Expr poison = rows.sum(labels.poison);
  // How often each class is listed.
  const Expr counts =
      scatter(broadcast(0, x), labels.safe, select(is_listed, 1, 0, call.dtype()), axis);

  const auto as_label = [&](const Expr& value) { return unsqueeze(value, {axis + 1}); };
  const auto as_other = [&](const Expr& value) { return unsqueeze(value, {axis}); };
  const Expr pairs = select(as_other(counts) > 0, 0, as_label(counts));
  const Expr shortfall = select(pairs > 0, as_other(x) - as_label(x) + 1, 0);
  const Expr slopes = pairs * step(shortfall);
  const Expr terms = pairs * select(shortfall > 0, shortfall, keeping_nan(shortfall, 0));
  const Expr total = rows.sum(sum(terms, {axis + 1}, false));
  const Expr upstream = reduce(call, rows, divide_upstream(total, rows.classes()) + poison);
  const Expr by_class = sum(slopes, {axis}, false) - sum(slopes, {axis + 1}, false);
  call.set("grad_x", times(upstream / rows.classes(), by_class) + poison);
}

}  // namespace

void add_ranking_loss_rules(Rules& rules) {
  rules["cosine_embedding_loss"] = rules["cosine_embedding_loss_grad"] = cosine_embedding_loss;
  rules["triplet_margin_loss"] = rules["triplet_margin_loss_grad"] = triplet_margin_loss;
  rules["multilabel_margin_loss"] = rules["multilabel_margin_loss_grad"] = multilabel_margin_loss;
}

}  // namespace oar::graph::lowering
