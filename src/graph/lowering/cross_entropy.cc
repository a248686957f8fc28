#include "graph/lowering/cross_entropy.h"

// NOLINTBEGIN(bugprone-unchecked-optional-access): only an op with labels asks for them
namespace oar::graph::lowering {

Expr transformed(const Call& call, const Expr& x) {
  return Transform{call.real("logit_scale", 1), call.real("softcap")}(x);
}

Target::Target(const Call& call, const Rows& rows) : call_(call), rows_(rows) {
  if (is_float(call.raw("target").dtype())) return;
  const Expr given = rows.per_row(cast(call.raw("target"), DType::kI64));
  labels_.emplace(rows, given, call.dtype());
  if (call.has_option("ignore_index")) {
    ignored_ = equal(given, given.builder().integer(call.integer("ignore_index")));
  }
}

Expr Target::is_label() const { return equal(rows_.class_numbers(), labels_->safe); }

Expr Target::label_weight() const {
  return labels_->poison +
         (call_.has("weight") ? gather(call_.get("weight"), labels_->safe, 0) : 1);
}

Expr Target::coefficients() const {
  const double smoothing = call_.real("label_smoothing");
  const Expr q = labels_ ? select(is_label(), 1, 0, call_.dtype()) + labels_->poison
                         : Rows::full(call_.get("target"));
  const Expr spread = smoothing == 0 ? 0 : smoothing / rows_.classes();
  return times(rows_.per_class(call_.get_or("weight", 1)), times(1 - smoothing, q) + spread);
}

Expr Target::divisor() const {
  if (call_.reduction() != OAR_REDUCTION_MEAN) return 1;
  if (call_.real("divisor") != 0) return call_.real("divisor");
  if (call_.has("divisor")) return call_.get("divisor");
  return ignored_ ? sum_all(unless_ignored(label_weight())) : rows_.rows();
}

std::optional<Expr> Target::z_divisor() const {
  const bool given = call_.real("divisor") != 0 || call_.has("divisor");
  if (call_.reduction() != OAR_REDUCTION_MEAN || given || !ignored_ || !call_.has("weight"))
    return {};
  return sum_all(select(*ignored_, 0, 1, call_.dtype()));
}

Expr Target::reduce(const Expr& losses) const {
  if (call_.reduction() == OAR_REDUCTION_NONE) return rows_.squeezed(losses);
  return sum_all(losses) / divisor();
}

CrossEntropy::CrossEntropy(const Call& call, const Expr& x)
    : call_(call),
      x_(Rows::full(x)),
      rows_(call, x_),
      target_(call, rows_),
      softmax_(rows_, transformed(call, x_)) {}

Expr CrossEntropy::losses() const {
  Expr losses = 0;
  if (is_sparse()) {
    const Expr picked = gather(transformed(call_, x_), target_.labels()->safe, rows_.axis());
    losses = times(target_.label_weight(), softmax_.log_sum - (picked - softmax_.max));
  } else {
    losses = 0 - rows_.sum(times(target_.coefficients(), softmax_.log_p()));
  }
  if (const double z_loss = call_.real("z_loss"); z_loss != 0) {
    // `reduce` divides by divisor(), so this leaves the term divided by its own.
    const std::optional<Expr> own = target_.z_divisor();
    const Expr ratio = own ? divide_upstream(target_.divisor(), *own) : 1;
    losses = losses + z_loss * ratio * softmax_.logsumexp() * softmax_.logsumexp();
  }
  return target_.unless_ignored(losses);
}

Expr CrossEntropy::stats() const {
  const auto layer = [&](const Expr& x) {
    return unsqueeze(rows_.squeezed(target_.unless_ignored(x)), {0});
  };
  const Expr any_nan = rows_.sum(keeping_nan(transformed(call_, x_), 0));
  return concatenate(layer(softmax_.max + any_nan), layer(softmax_.log_sum), 0);
}

Expr CrossEntropy::gradient_from(const Expr& p, const Expr& logsumexp, const Expr& upstream,
                                 const std::optional<Expr>& softmax_upstream) const {
  const Expr factor = divide_upstream(upstream, target_.divisor());
  Expr gradient = 0;
  if (is_sparse()) {
    // The label's p - 1 is minus the sum of the others, which does not cancel.
    const Expr others = rows_.sum(select(target_.is_label(), 0, p));
    gradient = select(target_.is_label(), -others, p) * (factor * target_.label_weight());
  } else {
    gradient = residual(rows_, target_.coefficients(), p) * factor;
  }
  if (const double z_loss = call_.real("z_loss"); z_loss != 0) {
    const std::optional<Expr> own = target_.z_divisor();
    const Expr z_factor = own ? divide_upstream(upstream, *own) : factor;
    gradient = gradient + p * (z_factor * (2 * z_loss) * logsumexp);
  }
  gradient = target_.unless_ignored(gradient);
  if (softmax_upstream) gradient = gradient + through_softmax(rows_, *softmax_upstream, p);
  const Transform transform = {call_.real("logit_scale", 1), call_.real("softcap")};
  gradient = transform.pass_back(x_, gradient);
  return softmax_upstream || transform.cap == 0 ? gradient : target_.unless_ignored(gradient);
}

namespace {

std::optional<Expr> softmax_upstream_of(const Call& call) {
  return call.has("softmax_upstream") ? std::optional(call.get("softmax_upstream")) : std::nullopt;
}

void cross_entropy(Call& call) {
  const CrossEntropy problem(call, call.get("logits"));
  const Target& target = problem.target();
  call.set("loss", target.reduce(problem.losses()));
  call.set("softmax", problem.softmax().p);
  call.set("stats", problem.stats());
  call.set("grad_logits", problem.gradient(target.upstream(), softmax_upstream_of(call)));
  const Expr unsmoothed = target.factor() * (call.real("label_smoothing") - 1);
  const Expr weights = problem.rows().per_class(call.get_or("weight", 1));
  call.set("grad_target", times(unsmoothed * weights, problem.softmax().log_p()));
}

void from_softmax(Call& call) {
  const Expr p = Rows::full(call.get("softmax"));
  const CrossEntropy problem(call, p);
  const Expr logsumexp =
      call.has("stats") ? problem.rows().per_row(sum(call.get("stats"), {0}, false)) : 0;
  call.set("grad_logits", problem.gradient_from(p, logsumexp, problem.target().upstream(),
                                                softmax_upstream_of(call)));
}

void nll_loss(Call& call) {
  const Expr x = Rows::full(call.get("x"));
  const Rows rows(call, x);
  const Target target(call, rows);
  const Expr picked = gather(x, target.labels()->safe, rows.axis());
  call.set("loss", target.reduce(target.unless_ignored(0 - times(target.label_weight(), picked))));
  const Expr slope = 0 - times(target.label_weight(), target.factor());
  call.set("grad_x",
           target.unless_ignored(select(target.is_label(), slope, target.labels()->poison)));
}

void multi_margin_loss(Call& call) {
  const Expr x = Rows::full(call.get("x"));
  const Rows rows(call, x);
  const Target target(call, rows);
  const Expr picked = gather(x, target.labels()->safe, rows.axis());
  const Expr shortfall =
      select(target.is_label(), 0, at_least(x - picked + call.real("margin"), 0));
  const int64_t p = call.integer("p");
  Expr power = step(shortfall);  // to p - 1
  for (int64_t i = 1; i < p; ++i) power = power * shortfall;
  const Expr weight = target.label_weight() / rows.classes();
  call.set("loss", target.reduce(times(weight, rows.sum(power * shortfall))));
  const Expr slopes = select(target.is_label(), 0 - rows.sum(power), power);
  call.set("grad_x", times(times(target.factor(), weight) * static_cast<double>(p), slopes));
}

}  // namespace

void add_class_loss_rules(Rules& rules) {
  rules["cross_entropy"] = rules["cross_entropy_grad"] = cross_entropy;
  rules["cross_entropy_grad_from_softmax"] = from_softmax;
  rules["nll_loss"] = rules["nll_loss_grad"] = nll_loss;
  rules["multi_margin_loss"] = rules["multi_margin_loss_grad"] = multi_margin_loss;
}

}  // namespace oar::graph::lowering
// NOLINTEND(bugprone-unchecked-optional-access)
