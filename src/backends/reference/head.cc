// The head's ops. Saved `stats` are not used: they only save time, and they have been rounded.
#include "backends/reference/head.h"

#include <numeric>

#include "backends/reference/cross_entropy.h"
#include "backends/reference/distillation.h"
#include "backends/reference/families.h"
#include "backends/reference/statistics.h"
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

Real get_or(const Call& call, std::string_view name, int64_t token, Real if_absent) {
  const int operand = call.find(name);
  return call.has(operand) ? call.get(operand, token) : if_absent;
}

Real loss_upstream(const Call& call, int64_t token) { return get_or(call, "upstream", token, 1); }

ScoreUpstreams::ScoreUpstreams(const Call& call, int64_t token, const Distribution& distribution)
    : loss(-get_or(call, "upstream", token, 0)),
      entropy(get_or(call, "entropy_upstream", token, 0)),
      softmax(distribution.log_p) {
  for (Real& value : softmax) value = times(-entropy, value);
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

int64_t argmax_of(const Row& z, const Distribution& softmax) {
  return std::isfinite(softmax.max) ? std::ranges::max_element(z) - z.begin() : -1;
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
                 softmax.entropy(), argmax_of(z, softmax));
    if (!wants_gradients(call)) continue;
    const ScoreUpstreams upstreams(call, token, softmax);
    gradients.add(token,
                  problem.gradient(token, logits, softmax, upstreams.loss, upstreams.softmax));
  }
  gradients.write();
}

void write_further(const Call& call, int64_t token, Real mean, Real squares, const Row& logprobs) {
  call.set(call.find("mean_logit"), token, mean);
  call.set(call.find("log_sum_sq_probs"), token, squares);
  call.set_row(call.find("candidate_logprobs"), token, logprobs);
}

void token_statistics(const Call& call) {
  const CrossEntropy problem(call);
  const Linear layer(call);
  Gradients gradients(call, layer);
  for (int64_t token = 0; token < call.rows(); ++token) {
    write_stats(call, token, {0, 0});
    write_scores(call, token, 0, 0, -1);
    write_further(call, token, 0, 0, Row(list_size(call, "candidates"), 0));
    if (problem.ignores(token)) continue;
    const Row logits = layer.logits(token);
    const Statistics row(call, token, problem.transformed(logits));
    write_stats(call, token, {row.softmax.max, row.softmax.log_sum});
    write_scores(call, token, row.normalised.log_p[row.label], row.softmax.entropy(),
                 argmax_of(row.z, row.softmax));
    write_further(call, token, row.mean_logit(), row.log_sum_squares(),
                  row.at_candidates(row.normalised.log_p));
    if (!wants_gradients(call)) continue;
    gradients.add(token, problem.transform().pass_back(logits, row.gradient()));
  }
  gradients.write();
}

void linear_kl_div(const Call& call) {
  const Distillation problem(call);
  const Linear layer(call);
  Gradients gradients(call, layer);
  Row losses(call.rows(), 0);
  for (int64_t token = 0; token < call.rows(); ++token) {
    call.set(call.find("entropy"), token, 0);
    if (!problem.keeps(token)) continue;
    const Row logits = layer.logits(token);
    const Distribution student(problem.student_transform()(logits));
    const Distribution teacher(problem.teacher_z(token));
    losses[token] = problem.loss(token, student, teacher);
    call.set(call.find("entropy"), token, student.entropy());
    if (!wants_gradients(call)) continue;
    const Row gradient = problem.gradient(token, student, teacher);
    gradients.add(token, problem.student_transform().pass_back(logits, gradient));
  }
  write_loss(call, losses, problem.divisor());
  gradients.write();
}

}  // namespace

void define_head(Definitions& ops) {
  ops["linear_cross_entropy"] = ops["linear_cross_entropy_grad"] = linear_cross_entropy;
  ops["token_scores"] = ops["token_scores_grad"] = token_scores;
  ops["token_statistics"] = ops["token_statistics_grad"] = token_statistics;
  ops["linear_kl_div"] = ops["linear_kl_div_grad"] = linear_kl_div;
}

}  // namespace oar::reference
