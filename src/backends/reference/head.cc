// The head's ops. Saved `stats` are not used: they only save time, and they have been rounded.
#include "backends/reference/head.h"

#include <numeric>

#include "backends/reference/cross_entropy.h"
#include "backends/reference/families.h"
#include "runtime/interrupter.h"

namespace oar::reference {

Linear::Linear(const Call& call, std::string_view input, std::string_view weight,
               std::string_view bias)
    : call_(call), input_(call.find(input)), bias_(call.get_row(call.find(bias), 0)) {
  const int matrix = call.find(weight);
  for (int64_t j = 0; j < call.classes(); ++j) weight_.push_back(call.get_row(matrix, j));
}

Row Linear::logits(int64_t token) const {
  Interrupter::poll();
  const Row hidden = input(token);
  Row x = bias_;
  for (size_t j = 0; j < x.size(); ++j) {
    x[j] += std::inner_product(hidden.begin(), hidden.end(), weight_[j].begin(), Real{0});
  }
  return x;
}

bool wants_gradients(const Call& call) {
  return call.has(call.find("grad_input")) || call.has(call.find("grad_linear_weight")) ||
         call.has(call.find("grad_linear_bias"));
}

namespace {

Real get_or(const Call& call, std::string_view name, int64_t token, Real if_absent) {
  const int operand = call.find(name);
  return call.has(operand) ? call.get(operand, token) : if_absent;
}

}  // namespace

Real loss_upstream(const Call& call, int64_t token) { return get_or(call, "upstream", token, 1); }

ScoreUpstreams::ScoreUpstreams(const Call& call, int64_t token, const Distribution& distribution)
    : loss(-get_or(call, "upstream", token, 0)),
      entropy(get_or(call, "entropy_upstream", token, 0)),
      softmax(distribution.log_p) {
  for (Real& value : softmax) value = times(-entropy, value);
}

Distillation::Distillation(const Call& call)
    : call_(call),
      mask_(call.find("mask")),
      indices_(call.find("teacher_indices")),
      temperature_(call.arguments().options<oar_linear_kl_div_options>().temperature) {
  if (!call.has(indices_)) teacher_.emplace(call, "teacher_input", "teacher_weight", "");
  if (call.arguments().reduction() != OAR_REDUCTION_MEAN) return;
  divisor_ = 0;
  for (int64_t token = 0; token < call.rows(); ++token) divisor_ += keeps(token) ? 1 : 0;
}

bool Distillation::keeps(int64_t token) const {
  return !call_.has(mask_) || call_.get(mask_, token) != 0;
}

Row Distillation::softened(Row logits) const {
  for (Real& z : logits) z /= temperature_;
  return logits;
}

Row Distillation::teacher_logits(int64_t token) const {
  return teacher_ ? teacher_->logits(token) : call_.get_row(call_.find("teacher_logprobs"), token);
}

int64_t Distillation::class_of(int64_t token, size_t entry) const {
  const auto column = static_cast<int64_t>(entry);
  return teacher_ ? column : call_.label(indices_, token, column);
}

Row Distillation::gradient(int64_t token, const Row& q, Row p, Real factor) const {
  const Real total = std::accumulate(q.begin(), q.end(), Real{0});
  for (Real& value : p) value *= total;
  for (size_t k = 0; k < q.size(); ++k) p[class_of(token, k)] -= q[k];
  for (Real& value : p) value = times(factor / temperature_, value);
  return p;
}

namespace {

// Takes the gradients of the kept tokens' logits back through the layer.
class Gradients {
 public:
  Gradients(const Call& call, const Linear& layer)
      : call_(call),
        layer_(layer),
        input_(call.rows(), Row(layer.width(), 0)),
        weight_(call.classes(), Row(layer.width(), 0)),
        bias_(call.classes(), 0) {}

  void add(int64_t token, const Row& gradient) {
    const Row hidden = layer_.input(token);
    for (size_t j = 0; j < gradient.size(); ++j) {
      for (size_t d = 0; d < hidden.size(); ++d) {
        input_[token][d] += gradient[j] * layer_.weight()[j][d];
        weight_[j][d] += gradient[j] * hidden[d];
      }
      bias_[j] += gradient[j];
    }
  }

  void write() const {
    write(call_.find("grad_input"), input_);
    write(call_.find("grad_linear_weight"), weight_);
    call_.set_row(call_.find("grad_linear_bias"), 0, bias_);
  }

 private:
  void write(int operand, const Matrix& rows) const {
    for (int64_t i = 0; i < std::ssize(rows); ++i) call_.set_row(operand, i, rows[i]);
  }

  const Call& call_;
  const Linear& layer_;
  Matrix input_;
  Matrix weight_;
  Row bias_;
};

void write_loss(const Call& call, const Row& losses, Real divisor) {
  const int loss = call.find("loss");
  if (call.arguments().reduction() != OAR_REDUCTION_NONE) {
    return call.set(loss, 0, std::accumulate(losses.begin(), losses.end(), Real{0}) / divisor);
  }
  for (int64_t token = 0; token < call.rows(); ++token) call.set(loss, token, losses[token]);
}

void write_stats(const Call& call, int64_t token, const Row& stats) {
  const int operand = call.find("stats");
  if (operand >= call.arguments().op.input_count()) call.set_row(operand, token, stats);
}

void linear_cross_entropy(const Call& call) {
  const CrossEntropy problem(call);
  const Linear layer(call);
  Gradients gradients(call, layer);
  Row losses(call.rows(), 0);
  for (int64_t token = 0; token < call.rows(); ++token) {
    write_stats(call, token, {0, 0});
    if (problem.ignores(token)) continue;
    const Row logits = layer.logits(token);
    const Distribution softmax(problem.transformed(logits));
    losses[token] = problem.loss(token, softmax);
    write_stats(call, token, {softmax.max, softmax.log_sum});
    if (!wants_gradients(call)) continue;
    gradients.add(token, problem.gradient(token, logits, softmax, loss_upstream(call, token)));
  }
  write_loss(call, losses, problem.divisor());
  gradients.write();
}

void write_scores(const Call& call, int64_t token, Real logprob, Real entropy, int64_t argmax) {
  call.set(call.find("logprob"), token, logprob);
  call.set(call.find("entropy"), token, entropy);
  call.set(call.find("argmax"), token, static_cast<Real>(argmax));
}

void token_scores(const Call& call) {
  const CrossEntropy problem(call);
  const Linear layer(call);
  Gradients gradients(call, layer);
  for (int64_t token = 0; token < call.rows(); ++token) {
    write_stats(call, token, {0, 0});
    write_scores(call, token, 0, 0, -1);
    if (problem.ignores(token)) continue;
    const Row logits = layer.logits(token);
    const Row z = problem.transformed(logits);
    const Distribution softmax(z);
    write_stats(call, token, {softmax.max, softmax.log_sum});
    write_scores(call, token, softmax.log_p[call.label(call.find("target"), token)],
                 softmax.entropy(),
                 std::isfinite(softmax.max) ? std::ranges::max_element(z) - z.begin() : -1);
    if (!wants_gradients(call)) continue;
    const ScoreUpstreams upstreams(call, token, softmax);
    gradients.add(token,
                  problem.gradient(token, logits, softmax, upstreams.loss, upstreams.softmax));
  }
  gradients.write();
}

void linear_kl_div(const Call& call) {
  const Distillation problem(call);
  const Linear layer(call);
  Gradients gradients(call, layer);
  Row losses(call.rows(), 0);
  for (int64_t token = 0; token < call.rows(); ++token) {
    if (!problem.keeps(token)) continue;
    const Distribution student(problem.softened(layer.logits(token)));
    const Distribution teacher(problem.softened(problem.teacher_logits(token)));
    for (size_t k = 0; k < teacher.p.size(); ++k) {
      const Real log_p = student.log_p[problem.class_of(token, k)];
      losses[token] += times(teacher.p[k], teacher.log_p[k]) - times(teacher.p[k], log_p);
    }
    if (!wants_gradients(call)) continue;
    const Real factor = divide_upstream(loss_upstream(call, token), problem.divisor());
    gradients.add(token, problem.gradient(token, teacher.p, student.p, factor));
  }
  write_loss(call, losses, problem.divisor());
  gradients.write();
}

}  // namespace

void define_head(Definitions& ops) {
  ops["linear_cross_entropy"] = ops["linear_cross_entropy_grad"] = linear_cross_entropy;
  ops["token_scores"] = ops["token_scores_grad"] = token_scores;
  ops["linear_kl_div"] = ops["linear_kl_div_grad"] = linear_kl_div;
}

}  // namespace oar::reference
