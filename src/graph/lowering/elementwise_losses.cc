#include <oarlock/loss_options.h>

#include <cmath>
#include <numbers>

#include "graph/lowering/call.h"

namespace oar::graph::lowering {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

// One element's loss and its derivatives by each input, before the weight is applied.
struct Term {
  Expr loss;
  Expr by_x;
  Expr by_target = 0;
  Expr by_second = 0;  // for `other` or `var`
};
using Formula = Term (*)(const Expr& x, const Expr& y, const Call& call);

Term logistic(const Expr& x, const Expr& y, const Expr& pos_weight) {
  const Expr positive = times(pos_weight, y);
  // pos_weight softplus(-x) - softplus(x), with their common part taken out.
  const Expr by_target =
      (pos_weight - 1) * log1p(exp(-abs(x))) - times(select(x < 0, pos_weight, 1, x.dtype()), x);
  return {times(positive, softplus(-x)) + times(1 - y, softplus(x)),
          times(1 - y, sigmoid(x)) - times(positive, sigmoid(-x)), by_target};
}

// Returns NaN if x is below 0 or above 1, and otherwise 0. Adding it marks an invalid input.
Expr outside_unit(const Expr& x) { return select(x * (1 - x) < 0, kNaN, 0, x.dtype()); }

// A floor that the derivatives ignore, as PyTorch's do.
Expr guarded(const Expr& divisor, double floor) {
  return with_slope_of(divisor, at_least(divisor, floor));
}

Term binary_cross_entropy(const Expr& x, const Expr& y, const Call& /*call*/) {
  const Expr poison = outside_unit(x) + outside_unit(y);
  const Expr log_x = at_least(log(x), -100);
  const Expr log_rest = at_least(log1p(-x), -100);
  // One quotient is accurate where x is near y, but its derivative cancels near 0 and 1.
  constexpr double kFloor = 1e-12;
  const Expr slope = with_slope_of((1 - y) / guarded(1 - x, kFloor) - y / guarded(x, kFloor),
                                   (x - y) / at_least(x * (1 - x), kFloor));
  return {poison - (y * log_x + (1 - y) * log_rest), poison + slope, poison + log_rest - log_x};
}

Term sigmoid_focal_loss(const Expr& x, const Expr& y, const Call& call) {
  const double alpha = call.real("alpha");
  const double gamma = call.real("gamma");
  const Expr normalizer = call.get_or("normalizer", 1);
  const Expr balance = (alpha < 0 ? 1 : alpha * y + (1 - alpha) * (1 - y)) / normalizer;
  const Expr balance_slope = (alpha < 0 ? 0 : 2 * alpha - 1) / normalizer;
  const Term entropy = logistic(x, y, 1);
  const Expr miss = y * sigmoid(-x) + (1 - y) * sigmoid(x);
  Expr focus = 1;
  if (gamma == std::floor(gamma) && gamma <= 8) {
    for (int i = 0; i < gamma; ++i) focus = focus * miss;
  } else {
    focus = exp(gamma * log(miss));
  }
  const Expr focused = times(focus, entropy.loss);
  const Expr by_miss = select(equal(miss, 0), 0, times(gamma, focused / miss));
  const Expr by_x = focus * entropy.by_x + times(by_miss, (1 - 2 * y) * sigmoid_slope(x));
  const Expr by_y = times(focus, entropy.by_target) - by_miss * tanh(x * 0.5);
  return {times(balance, focused), balance * by_x, balance * by_y + times(balance_slope, focused)};
}

Term log_loss(const Expr& x, const Expr& y, const Call& call) {
  const double epsilon = call.real("epsilon");
  // keeping_nan puts a select between 1 - x and the addition of epsilon. Otherwise a graph compiler
  // could fold the two constants into 1 + epsilon, which rounds epsilon away.
  const Expr rest = keeping_nan(x, 1 - x);
  const Expr yes = x + epsilon;
  const Expr no = rest + epsilon;
  const Expr log_yes = select(yes < 0.5, log(yes), log1p(epsilon - rest));
  const Expr log_no = select(no < 0.5, log(no), log1p(epsilon - x));
  return {0 - times(y, log_yes) - times(1 - y, log_no), times(1 - y, 1 / no) - times(y, 1 / yes),
          log_no - log_yes};
}

Term of_difference(const Expr& loss, const Expr& slope) { return {loss, slope, -slope}; }

Term huber(const Expr& d, double delta, double gain) {
  const Expr near = abs(d) < delta;
  return of_difference(select(near, d * d * (gain / 2), (abs(d) - delta / 2) * (gain * delta)),
                       select(near, d * gain, sign(d) * (gain * delta)));
}

Term l1_loss(const Expr& x, const Expr& y, const Call& /*call*/) {
  return of_difference(abs(x - y), sign(x - y));
}

Term smooth_l1_loss(const Expr& x, const Expr& y, const Call& call) {
  const double beta = call.real("beta");
  return beta < OptionDecl::kSmallestPositive ? l1_loss(x, y, call) : huber(x - y, beta, 1 / beta);
}

Term hinge_loss(const Expr& x, const Expr& y, const Call& /*call*/) {
  const Expr side = select(equal(y, 1), 1, select(equal(y, 0), -1, kNaN, x.dtype()));
  return {at_least(1 - side * x, 0), 0 - side * step(1 - side * x)};
}

Term soft_margin_loss(const Expr& x, const Expr& y, const Call& /*call*/) {
  const Expr z = -times(y, x);
  return {softplus(z), -y * sigmoid(z), times(-x, sigmoid(z))};
}

Term hinge_embedding_loss(const Expr& x, const Expr& y, const Call& call) {
  const Expr shortfall = call.real("margin") - x;
  const Expr loss =
      keeping_nan(y, select(equal(y, -1), 0, x) + select(equal(y, 1), 0, at_least(shortfall, 0)));
  const Expr slope =
      select(equal(y, -1), 0, 1, x.dtype()) - select(equal(y, 1), 0, step(shortfall));
  return {loss, keeping_nan(loss, slope)};
}

Term margin_ranking_loss(const Expr& x, const Expr& y, const Call& call) {
  const Expr lead = x - call.get("other");
  const Expr shortfall = call.real("margin") - times(y, lead);
  const Expr slope = step(shortfall);
  return {at_least(shortfall, 0), -y * slope, times(slope, -lead), y * slope};
}

Term kl_div(const Expr& x, const Expr& y, const Call& call) {
  const bool is_log = call.integer("log_target") != 0;
  const Expr q = is_log ? exp(y) : y;
  const Expr excess = (is_log ? y : log(y)) - x;
  const Expr absent = equal(y, is_log ? -kInfinity : 0);
  return {select(absent, keeping_nan(x, 0), times(q, excess)), 0 - q,
          select(absent, keeping_nan(x, 0), is_log ? times(q, excess + 1) : excess + 1)};
}

Term poisson_nll_loss(const Expr& x, const Expr& y, const Call& call) {
  const bool is_log = call.integer("log_input") != 0;
  const Expr shifted = x + call.real("eps");
  const Expr rate = is_log ? exp(x) : x;
  const Expr log_rate = is_log ? x : log(shifted);
  Term term = {select(equal(rate, kInfinity), keeping_nan(y, rate), rate - times(y, log_rate)),
               is_log ? rate - y : 1 - times(y, 1 / shifted), -log_rate};
  if (call.integer("full") == 0) return term;
  const auto above_one = [&](const Expr& value) { return select(y > 1, value, keeping_nan(y, 0)); };
  term.loss = term.loss + above_one(y * log(y) - y + log(kTwoPi * y) * 0.5);
  term.by_target = term.by_target + above_one(log(y) + 0.5 / y);
  return term;
}

Term gaussian_nll_loss(const Expr& x, const Expr& y, const Call& call) {
  const Expr var = call.get("var");
  const Expr v = select(var < 0, kNaN, guarded(var, call.real("eps")));
  const Expr slope = (x - y) / v;
  const double constant = call.integer("full") != 0 ? std::log(kTwoPi) : 0;
  return {(log(v) + constant + (x - y) * slope) * 0.5, slope, -slope,
          (1 / v - slope * slope) * 0.5};
}

enum class Mean : bool { kOverElements, kOverWeights };

void lower_loss(Call& call, Formula formula, Mean mean) {
  const Expr x = call.get("x");
  const Term term = formula(x, call.get("target"), call);
  const Expr weight = call.get_or("weight", 1);

  std::optional<Expr> ignored;
  if (const double value = call.real("ignore_value", kNaN); !std::isnan(value)) {
    const DType stored = call.raw("target").dtype();
    ignored = equal(cast(call.raw("target"), compute_type(stored)), rounded_to(stored, value));
  }
  const auto kept = [&](const Expr& value) {
    return ignored ? select(*ignored, 0, value, call.dtype()) : value;
  };

  Expr divisor = 1;
  if (call.reduction() == OAR_REDUCTION_BATCHMEAN) {
    divisor = count(x, axes_from(0, std::min(x.rank(), 1)));
  } else if (call.reduction() == OAR_REDUCTION_MEAN) {
    const Expr divisor_terms = kept(mean == Mean::kOverWeights ? weight : 1);
    divisor = divisor_terms.is_number() ? count(x, axes_from(0, x.rank()))
                                        : sum_all(broadcast(divisor_terms, x));
  }
  const Expr losses = kept(times(weight, term.loss));
  call.set("loss", call.reduction() == OAR_REDUCTION_NONE ? losses : sum_all(losses) / divisor);
  const Expr factor = divide_upstream(call.get_or("upstream", 1), divisor);
  const auto gradient = [&](const Expr& slope) {
    return kept(times(factor, times(weight, slope)));
  };
  call.set("grad_x", gradient(term.by_x));
  call.set("grad_target", gradient(term.by_target));
  call.set("grad_other", gradient(term.by_second));
  call.set("grad_var", gradient(term.by_second));
}

void multilabel_soft_margin_loss(Call& call) {
  const Rows rows(call, call.primary());
  const Term term = logistic(Rows::full(call.get("x")), call.get("target"), 1);
  const Expr weight = call.get_or("weight", 1);
  const Expr divisor = call.reduction() == OAR_REDUCTION_MEAN ? rows.rows() : 1;
  const Expr losses = rows.sum(times(weight, term.loss)) / rows.classes();
  call.set("loss", call.reduction() == OAR_REDUCTION_NONE ? rows.squeezed(losses)
                                                          : sum_all(losses) / divisor);
  const Expr factor =
      divide_upstream(rows.per_row(call.get_or("upstream", 1)), divisor) / rows.classes();
  call.set("grad_x", times(factor, times(weight, term.by_x)));
  call.set("grad_target", times(factor, times(weight, term.by_target)));
}

}  // namespace

void add_elementwise_loss_rules(Rules& rules) {
  using X = const Expr&;
  using C = const Call&;
  const auto define = [&](const std::string& name, Formula formula,
                          Mean mean = Mean::kOverElements) {
    rules[name] = rules[name + "_grad"] = [=](Call& call) { lower_loss(call, formula, mean); };
  };
  define("binary_cross_entropy", binary_cross_entropy);
  define("binary_cross_entropy_with_logits",
         [](X x, X y, C call) { return logistic(x, y, call.get_or("pos_weight", 1)); });
  define("sigmoid_focal_loss", sigmoid_focal_loss);
  define("log_loss", log_loss);
  define(
      "mse_loss", [](X x, X y, C) { return of_difference((x - y) * (x - y), 2 * (x - y)); },
      Mean::kOverWeights);
  define("l1_loss", l1_loss, Mean::kOverWeights);
  define("smooth_l1_loss", smooth_l1_loss);
  define("huber_loss", [](X x, X y, C call) { return huber(x - y, call.real("delta"), 1); });
  define("hinge_loss", hinge_loss);
  define("soft_margin_loss", soft_margin_loss);
  define("hinge_embedding_loss", hinge_embedding_loss);
  define("margin_ranking_loss", margin_ranking_loss);
  define("kl_div", kl_div);
  define("poisson_nll_loss", poisson_nll_loss);
  define("gaussian_nll_loss", gaussian_nll_loss);
  rules["multilabel_soft_margin_loss"] = rules["multilabel_soft_margin_loss_grad"] =
      multilabel_soft_margin_loss;
}

}  // namespace oar::graph::lowering
