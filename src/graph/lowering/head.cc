// Lowered, the head holds all its logits at once.
#include "graph/lowering/cross_entropy.h"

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
    call_.set("grad_linear_weight", matmul(transpose(as_matrix(gradient)), as_matrix(input_)));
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

void token_scores(Call& call) {
  const Linear layer(call, labelled_tokens(call));
  const CrossEntropy problem(call, layer.logits());
  const Rows& rows = problem.rows();
  const Distribution& softmax = problem.softmax();
  const auto scores = [&](const Expr& x) {
    return rows.squeezed(problem.target().unless_ignored(x));
  };
  call.set("logprob", scores(0 - problem.losses()));
  call.set("entropy", scores(0 - rows.sum(times(softmax.p, softmax.log_p()))));
  // The lowest of the best classes, counted from 1, so that 0 stands for none.
  const Expr numbers = cast(rows.class_numbers(), call.dtype()) + 1;
  const Expr best = -max(select(equal(softmax.shifted, 0), -numbers, -kInfinity), rows.axis());
  call.set("argmax", scores(select(softmax.total > 0, best, 0)) - 1);
  call.set("stats", problem.stats());

  std::optional<Expr> softmax_upstream;
  if (call.has("entropy_upstream")) {
    softmax_upstream = times(-rows.per_row(call.get("entropy_upstream")), softmax.log_p());
  }
  layer.set_gradients(
      problem.gradient(-rows.per_row(call.get_or("upstream", 0)), softmax_upstream));
}

void linear_kl_div(Call& call) {
  const Rows tokens(call, call.primary());
  const Linear::Kept kept = [&](const Expr& x) {
    return call.has("mask") ? select(tokens.per_row(call.raw("mask")), x, 0) : x;
  };
  const Linear layer(call, kept);
  const double temperature = call.real("temperature");
  const Rows rows(call, layer.logits());
  const Distribution student(rows, layer.logits() / temperature);

  const bool top_k = call.has("teacher_indices");
  const Expr teacher_logits =
      top_k ? call.get("teacher_logprobs")
            : matmul(call.get("teacher_input"), transpose(call.get("teacher_weight")));
  const Rows entries(call, teacher_logits);
  const Distribution teacher(entries, teacher_logits / temperature);
  Expr log_p = student.log_p();
  Expr q = teacher.p;  // for each class
  if (top_k) {
    const Classes classes(rows, cast(call.raw("teacher_indices"), DType::kI64), call.dtype());
    log_p = gather(log_p, classes.safe, rows.axis()) + classes.poison;
    q = scatter(broadcast(0, student.p), classes.safe, q + classes.poison, rows.axis());
  }

  const Expr losses =
      kept(entries.sum(times(teacher.p, teacher.log_p()) - times(teacher.p, log_p)));
  Expr divisor = 1;
  if (call.reduction() == OAR_REDUCTION_MEAN) {
    divisor = call.has("mask") ? sum_all(call.get("mask")) : rows.rows();
  }
  call.set("loss", call.reduction() == OAR_REDUCTION_NONE ? rows.squeezed(losses)
                                                          : sum_all(losses) / divisor);
  const Expr factor =
      divide_upstream(rows.per_row(call.get_or("upstream", 1)), divisor) / temperature;
  layer.set_gradients(residual(rows, q, student.p) * factor);
}

}  // namespace

void add_head_rules(Rules& rules) {
  rules["linear_cross_entropy"] = rules["linear_cross_entropy_grad"] = linear_cross_entropy;
  rules["token_scores"] = rules["token_scores_grad"] = token_scores;
  rules["linear_kl_div"] = rules["linear_kl_div_grad"] = linear_kl_div;
}

}  // namespace oar::graph::lowering
