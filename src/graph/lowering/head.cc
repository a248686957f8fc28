// Lowered, the head holds all its logits at once.
#include "graph/lowering/cross_entropy.h"
#include "graph/lowering/divergence.h"

namespace oar::graph::lowering {
namespace {

Expr as_matrix(const Expr& x) {
  if (x.rank() <= 2) return x.rank() == 2 ? x : unsqueeze(x, {0});
  Shape shape = x.shape();
  int64_t rows = 1;
  bool open = false;
  for (int d = 0; d + 1 < x.rank(); ++d) {
    rows *= std::abs(shape[d]);
    open |= shape[d] < 0;
  }
  return reshape(x, {open ? -rows : rows, shape.back()});
}

// The output layer. `kept` turns what belongs to an ignored token into 0, whatever it holds.
class Linear {
 public:
  using Kept = std::function<Expr(const Expr&)>;

  Linear(Call& call, Kept kept)
      : call_(call), kept_(std::move(kept)), input_(kept_(call.get("input"))) {}

  Expr logits() const {
    return matmul(input_, transpose(call_.get("linear_weight"))) + call_.get_or("linear_bias", 0);
  }

  void set_gradients(const Expr& of_logits) const {
    const Expr gradient = kept_(of_logits);
    call_.set("grad_input", kept_(matmul(gradient, call_.get("linear_weight"))));
    if (call_.wants("grad_linear_weight")) {  // it alone needs a known width and number of classes
      call_.set("grad_linear_weight", matmul(transpose(as_matrix(gradient)), as_matrix(input_)));
    }
    call_.set("grad_linear_bias", sum(gradient, axes_from(0, gradient.rank() - 1), false));
  }

 private:
  Call& call_;
  Kept kept_;
  Expr input_;
};

Linear::Kept labelled_tokens(const Call& call) {
  const Expr labels = Rows(call, call.primary()).per_row(cast(call.raw("target"), DType::kI64));
  const Expr ignored = equal(labels, labels.builder().integer(call.integer("ignore_index")));
  return [ignored](const Expr& x) { return select(ignored, 0, x); };
}

void linear_cross_entropy(Call& call) {
  const Linear layer(call, labelled_tokens(call));
  const CrossEntropy problem(call, layer.logits());
  call.set("loss", problem.target().reduce(problem.losses()));
  call.set("stats", problem.stats());
  layer.set_gradients(problem.gradient(problem.target().upstream()));
}

Expr per_token(const CrossEntropy& problem, const Expr& x) {
  return problem.rows().squeezed(problem.target().unless_ignored(x));
}

Expr entropy_of(const Rows& rows, const Distribution& softmax) {
  return 0 - rows.sum(times(softmax.p, softmax.log_p()));
}

// What the entropy adds to the gradient for z.
Expr entropy_slope(const Call& call, const Rows& rows, const Distribution& softmax) {
  if (!call.has("entropy_upstream")) return 0;
  return times(softmax.p, softmax.log_p() + entropy_of(rows, softmax)) *
         -rows.per_row(call.get("entropy_upstream"));
}

void set_entropy_and_argmax(Call& call, const CrossEntropy& problem) {
  const Rows& rows = problem.rows();
  const Distribution& softmax = problem.softmax();
  call.set("entropy", per_token(problem, entropy_of(rows, softmax)));
  // The lowest of the best classes, counted from 1, so that 0 stands for none.
  const Expr numbers = cast(rows.class_numbers(), call.dtype()) + 1;
  const Expr best = -max(select(equal(softmax.shifted, 0), -numbers, -kInfinity), rows.axis());
  call.set("argmax", per_token(problem, select(softmax.total > 0, best, 0)) - 1);
}

void token_scores(Call& call) {
  const Linear layer(call, labelled_tokens(call));
  const CrossEntropy problem(call, layer.logits());
  const Rows& rows = problem.rows();
  const Distribution& softmax = problem.softmax();
  call.set("logprob", per_token(problem, 0 - problem.losses()));
  set_entropy_and_argmax(call, problem);
  call.set("stats", problem.stats());

  std::optional<Expr> softmax_upstream;
  if (call.has("entropy_upstream")) {
    softmax_upstream = times(-rows.per_row(call.get("entropy_upstream")), softmax.log_p());
  }
  layer.set_gradients(
      problem.gradient(-rows.per_row(call.get_or("upstream", 0)), softmax_upstream));
}

// Each token's candidates or support.
class ClassList {
 public:
  ClassList(const Call& call, const Rows& rows, std::string_view name)
      : axis_(rows.axis()),
        given_(cast(call.raw(name), DType::kI64)),
        is_padding_(equal(given_, given_.builder().integer(kPadding))),
        classes_(rows, select(is_padding_, 0, given_), call.dtype()) {}

  // NaN for a token with a class that is out of range, else 0.
  Expr poison() const { return sum(classes_.poison, {axis_}); }
  Expr pick_from(const Expr& by_class) const {
    return select(is_padding_, 0, gather(by_class, classes_.safe, axis_) + classes_.poison);
  }
  Expr add_into(const Expr& by_class, const Expr& terms) const {
    return scatter(by_class, classes_.safe, select(is_padding_, 0, terms + classes_.poison), axis_);
  }

 private:
  int axis_;
  Expr given_;
  Expr is_padding_;
  Classes classes_;
};

void token_statistics(Call& call) {
  const Linear layer(call, labelled_tokens(call));
  const CrossEntropy problem(call, layer.logits());
  const Rows& rows = problem.rows();
  const Target& target = problem.target();
  const Distribution& softmax = problem.softmax();
  const Transform transform = {call.real("logit_scale"), call.real("softcap")};
  const Expr z = transform(layer.logits());
  const Expr at_label = select(target.is_label(), 1, 0, call.dtype());

  std::optional<Expr> in_support;
  Distribution normalised = softmax;
  if (call.has("support")) {
    const ClassList support(call, rows, "support");
    in_support = support.add_into(at_label, 1) > 0;
    normalised = Distribution(rows, select(*in_support, z, -kInfinity) + support.poison() +
                                        keeping_nan(softmax.log_sum, 0));
  }
  const Expr logprob = rows.sum(select(target.is_label(), normalised.log_p(), 0));
  const Expr squares = Distribution(rows, softmax.shifted * 2).log_sum - 2 * softmax.log_sum;
  call.set("logprob", per_token(problem, logprob * target.label_weight()));
  set_entropy_and_argmax(call, problem);
  call.set("mean_logit", per_token(problem, rows.sum(z / rows.classes())));
  call.set("log_sum_sq_probs", per_token(problem, squares));
  call.set("stats", problem.stats());

  Expr upstreams = select(target.is_label(),
                          target.label_weight() * rows.per_row(call.get_or("upstream", 0)), 0);
  if (call.has("candidates")) {
    const ClassList candidates(call, rows, "candidates");
    call.set("candidate_logprobs", target.unless_ignored(candidates.pick_from(normalised.log_p())));
    if (call.has("candidate_logprobs_upstream")) {
      upstreams = candidates.add_into(upstreams, call.get("candidate_logprobs_upstream"));
    }
  } else {
    const Expr none =
        z.builder().constant({call.dtype(), {0}}, std::make_shared<std::vector<std::byte>>());
    call.set("candidate_logprobs", logprob + none);
  }
  Expr gradient = 0 - residual(rows, upstreams, normalised.p);
  if (in_support) gradient = select(*in_support, gradient, 0);
  gradient = gradient + entropy_slope(call, rows, softmax);
  if (call.has("mean_logit_upstream")) {
    gradient = gradient + rows.per_row(call.get("mean_logit_upstream")) / rows.classes();
  }
  if (call.has("log_sum_sq_probs_upstream")) {
    const Expr factor = 2 * rows.per_row(call.get("log_sum_sq_probs_upstream"));
    gradient = gradient + softmax.p * expm1(softmax.log_p() - squares) * factor;
  }
  layer.set_gradients(transform.pass_back(layer.logits(), gradient));
}

Divergence from_teacher(const Call& call, const Rows& rows, const Expr& z) {
  const double temperature = call.real("temperature");
  if (call.has("teacher_indices")) {
    const Classes classes(rows, cast(call.raw("teacher_indices"), DType::kI64), call.dtype());
    return divergence_from_top_k(call, rows, z, call.get("teacher_logprobs") / temperature,
                                 classes);
  }
  const Transform transform = {call.real("teacher_logit_scale") / temperature,
                               call.real("teacher_softcap") / temperature};
  const Expr product = matmul(call.get("teacher_input"), transpose(call.get("teacher_weight")));
  return divergence(call.real("beta"), rows, z,
                    transform(product + call.get_or("teacher_bias", 0)));
}

void linear_kl_div(Call& call) {
  const Rows tokens(call, call.primary());
  const Linear::Kept kept = [&](const Expr& x) {
    return call.has("mask") ? select(tokens.per_row(call.raw("mask")), x, 0) : x;
  };
  const Linear layer(call, kept);
  const double temperature = call.real("temperature");
  const Transform transform = {call.real("logit_scale") / temperature,
                               call.real("softcap") / temperature};
  const Expr z = transform(layer.logits());
  const Rows rows(call, z);
  const Distribution student(rows, z);
  const Divergence result = from_teacher(call, rows, z);

  const Expr losses = kept(result.losses);
  Expr divisor = 1;
  if (call.reduction() == OAR_REDUCTION_MEAN) {
    divisor = call.has("mask") ? sum_all(call.get("mask")) : rows.rows();
  }
  call.set("loss", call.reduction() == OAR_REDUCTION_NONE ? rows.squeezed(losses)
                                                          : sum_all(losses) / divisor);
  call.set("entropy", rows.squeezed(kept(entropy_of(rows, student))));
  const Expr factor = divide_upstream(rows.per_row(call.get_or("upstream", 1)), divisor);
  layer.set_gradients(transform.pass_back(
      layer.logits(), result.slopes * factor + entropy_slope(call, rows, student)));
}

}  // namespace

void add_head_rules(Rules& rules) {
  rules["linear_cross_entropy"] = rules["linear_cross_entropy_grad"] = linear_cross_entropy;
  rules["token_scores"] = rules["token_scores_grad"] = token_scores;
  rules["token_statistics"] = rules["token_statistics_grad"] = token_statistics;
  rules["linear_kl_div"] = rules["linear_kl_div_grad"] = linear_kl_div;
}

}  // namespace oar::graph::lowering
