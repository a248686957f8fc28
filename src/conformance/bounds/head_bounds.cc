// Error bounds for the head. The errors of the logits' matrix product are carried through the
// cross-entropy's bounds, and then through the products of the backward pass.
#include "conformance/bounds/token_bounds.h"

namespace oar::conformance {
namespace {

using reference::Call;
using reference::CrossEntropy;
using reference::Distillation;
using reference::Linear;

// Bounds the error of a sum in the compute type. It allows what a plain loop can lose, which is
// half a ULP of each partial sum. It adds two ULP of the terms' magnitudes, for their own rounding
// and for any other order of summation.
class Sum {
 public:
  void add(Real term, Real term_error = 0) {
    value_ += term;
    rounded_ += std::abs(value_) + 4 * std::abs(term);
    inherited_ += term_error;
  }

  Real error(const Analysis& analysis) const {
    return std::isfinite(value_) ? analysis.epsilon() / 2 * rounded_ + inherited_ : 0;
  }

 private:
  Real value_ = 0;
  Real rounded_ = 0;
  Real inherited_ = 0;
};

// The error of a product's term that comes from taking a subnormal factor for 0.
Real flushed_term(const Analysis& analysis, Real a, Real b) {
  const bool subnormal = std::min(std::abs(a), std::abs(b)) < analysis.compute.smallest_normal;
  return analysis.flushes_factors && subnormal && std::isfinite(a * b) ? std::abs(a * b) : 0;
}

Row logits_error(const Analysis& analysis, const Linear& layer, int64_t token) {
  const Row hidden = layer.input(token);
  Row errors(layer.bias().size());
  for (size_t j = 0; j < errors.size(); ++j) {
    Sum logit;
    for (size_t d = 0; d < hidden.size(); ++d) {
      const Real weight = layer.weight()[j][d];
      logit.add(hidden[d] * weight, flushed_term(analysis, hidden[d], weight));
    }
    logit.add(layer.bias()[j]);
    errors[j] = logit.error(analysis);
  }
  return errors;
}

// The bounds of the layer's gradients, from those of its logits'.
class GradientBounds {
 public:
  GradientBounds(const Analysis& analysis, const Linear& layer)
      : analysis_(analysis),
        layer_(layer),
        weight_(analysis.exact.classes(), Sums(layer.width())),
        bias_(analysis.exact.classes()) {}

  void add(int64_t token, const Row& gradient, Row error) {
    const Real narrowing = add_narrowing(gradient, error);
    const Row hidden = layer_.input(token);
    const Real flushed = analysis_.compute.smallest_normal;
    Sums& input = input_[token] = Sums(hidden.size());
    for (size_t j = 0; j < gradient.size(); ++j) {
      const auto add_product = [&](Product& product, Real factor) {
        product.sum.add(gradient[j] * factor, (error[j] + flushed) * std::abs(factor) + flushed +
                                                  flushed_term(analysis_, gradient[j], factor));
        product.factor_sizes += std::abs(factor);
      };
      for (size_t d = 0; d < hidden.size(); ++d) {
        add_product(input[d], layer_.weight()[j][d]);
        add_product(weight_[j][d], hidden[d]);
      }
      add_product(bias_[j], 1);
    }
    // Only the cpu's bfloat16 kernels flush factors.
    if (analysis_.flushes_factors && narrowing > 0) add_corrections(narrowing, gradient, input);
  }

  void write() const {
    for (const auto& [token, sums] : input_) write("grad_input", token, sums);
    for (int64_t j = 0; j < std::ssize(weight_); ++j) write("grad_linear_weight", j, weight_[j]);
    write("grad_linear_bias", 0, bias_);
  }

 private:
  struct Product {
    Sum sum;
    Real factor_sizes = 0;
  };
  using Sums = std::vector<Product>;

  // Adds the error of rounding the logits' gradient to 16 bits, which is half a ULP. For float16,
  // the device first scales the gradient so that its largest element is at least 2^14, so underflow
  // costs at most 2^-39 of that element. Returns the sum of the half ULPs.
  Real add_narrowing(const Row& gradient, Row& error) {
    if (!analysis_.narrowed) return 0;
    Real total = 0;
    const Real half_ulp = std::ldexp(1.0, -format_of(*analysis_.narrowed).digits);
    for (size_t j = 0; j < gradient.size(); ++j) {
      const Real size = std::abs(gradient[j]) + error[j];
      if (!std::isfinite(size)) continue;
      error[j] += half_ulp * size;
      total += half_ulp * size;
      if (analysis_.narrowed == DType::kF16) underflow_ = std::max(underflow_, 0x1p-39 * size);
    }
    return total;
  }

  // The cpu adds the sum of a token's rounding errors to its input's gradient, times an average of
  // rows of the weight whose classes have a gradient. That cancels what the rows have in common.
  // Where they have nothing in common, it is an error of its own.
  void add_corrections(Real narrowing, const Row& gradient, Sums& input) const {
    for (size_t d = 0; d < input.size(); ++d) {
      Real largest = 0;
      for (size_t j = 0; j < gradient.size(); ++j) {
        if (gradient[j] != 0) largest = std::max(largest, std::abs(layer_.weight()[j][d]));
      }
      input[d].sum.add(0, narrowing * largest);
    }
  }

  void write(std::string_view output, int64_t row, const Sums& sums) const {
    Row errors;
    for (const auto& [sum, factor_sizes] : sums) {
      errors.push_back(sum.error(analysis_) + (underflow_ > 0 ? underflow_ * factor_sizes : 0));
    }
    analysis_.bounds.set_row(analysis_.bounds.find(output), row, errors);
  }

  const Analysis& analysis_;
  const Linear& layer_;
  std::map<int64_t, Sums> input_;
  std::vector<Sums> weight_;
  Sums bias_;
  Real underflow_ = 0;  // of any logit's gradient
};

// Adds the declared bound to an error.
void set_bound(const Analysis& analysis, std::string_view name, int64_t token, Real error) {
  const int output = analysis.exact.find(name);
  if (!analysis.exact.has(output)) return;
  analysis.bounds.set(output, token, analysis.declared(analysis.exact.get(output, token)) + error);
}

void set_loss(const Analysis& analysis, const Row& errors, Real divisor) {
  Real total = 0;
  const bool reduced = analysis.exact.arguments().reduction() != OAR_REDUCTION_NONE;
  for (int64_t token = 0; token < std::ssize(errors); ++token) {
    total += errors[token];
    if (!reduced) set_bound(analysis, "loss", token, errors[token]);
  }
  if (reduced) set_bound(analysis, "loss", 0, divisor == 0 ? 0 : total / std::abs(divisor));
}

// A kept token of an op with labels.
struct Labelled {
  Labelled(const Analysis& analysis, const CrossEntropy& problem, const Linear& layer,
           int64_t token)
      : logits(layer.logits(token)),
        error(logits_error(analysis, layer, token)),
        errors(softmax_errors_of(analysis, problem.transform(), logits, error)) {
    const int stats = analysis.exact.find("stats");
    if (stats >= analysis.exact.arguments().op.input_count()) {
      analysis.bounds.set_row(stats, token, stats_bounds(analysis, errors));
    }
  }

  // Statistics that are passed in come from the reference's logits, not the device's. So an error
  // in one of the device's logits does not cancel against the same error in the statistics.
  void add_saved_statistics(const Analysis& analysis) {
    const int stats = analysis.exact.find("stats");
    const bool given =
        stats < analysis.exact.arguments().op.input_count() && analysis.exact.has(stats);
    errors.add_saved_statistics(analysis, given ? errors.max : 0);
    for (size_t j = 0; given && j < logits.size(); ++j) errors.log_p[j] += errors.logit_error[j];
  }

  GradientTerms terms(const Analysis& analysis, Real upstream) {
    add_saved_statistics(analysis);
    GradientTerms result = terms_of(errors, logits, upstream, Row(logits.size(), 0));
    result.logits_error = error;
    return result;
  }

  Row logits;
  Row error;
  SoftmaxErrors errors;
};

void linear_cross_entropy(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const CrossEntropy problem(call);
  const Linear layer(call);
  GradientBounds gradients(analysis, layer);
  Row loss_errors(call.rows(), 0);
  for (int64_t token = 0; token < call.rows(); ++token) {
    if (problem.ignores(token)) continue;
    Labelled row(analysis, problem, layer, token);
    loss_errors[token] = loss_error(problem, token, row.errors);
    if (!reference::wants_gradients(call)) continue;
    const Real upstream = reference::loss_upstream(call, token);
    gradients.add(token, problem.gradient(token, row.logits, row.errors.softmax, upstream),
                  gradient_bounds(analysis, problem, token, row.terms(analysis, upstream)));
  }
  set_loss(analysis, loss_errors, problem.divisor());
  gradients.write();
}

// How far the argmax may be off: the distance to the farthest class that rounding could make the
// largest.
Real argmax_error(const SoftmaxErrors& errors, Real argmax) {
  Real distance = 0;
  for (const size_t j : errors.leaders) distance = std::max(distance, std::abs(j - argmax));
  return distance;
}

void token_scores(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const CrossEntropy problem(call);
  const Linear layer(call);
  GradientBounds gradients(analysis, layer);
  const int argmax = call.find("argmax");
  for (int64_t token = 0; token < call.rows(); ++token) {
    analysis.bounds.set(argmax, token, 0);
    if (problem.ignores(token)) continue;
    Labelled row(analysis, problem, layer, token);
    set_bound(analysis, "logprob", token, loss_error(problem, token, row.errors));
    set_bound(analysis, "entropy", token, entropy_error(row.errors));
    if (call.has(argmax)) {
      analysis.bounds.set(argmax, token, argmax_error(row.errors, call.get(argmax, token)));
    }
    if (!reference::wants_gradients(call)) continue;
    const reference::ScoreUpstreams upstreams(call, token, row.errors.softmax);
    GradientTerms terms = row.terms(analysis, upstreams.loss);
    for (size_t j = 0; j < row.logits.size(); ++j) {
      if (std::isinf(row.errors.softmax.log_p[j])) continue;
      terms.softmax_upstream[j] = upstreams.softmax[j];
      terms.softmax_upstream_error[j] = std::abs(upstreams.entropy) * row.errors.log_p[j];
    }
    gradients.add(
        token,
        problem.gradient(token, row.logits, row.errors.softmax, upstreams.loss, upstreams.softmax),
        gradient_bounds(analysis, problem, token, terms));
  }
  gradients.write();
}

// The bounds of the gradient for the logits, which are off by `error`.
Row pass_back(const Analysis& analysis, const reference::Transform& transform, const Row& logits,
              const Row& error, const SlopeErrors& slopes) {
  Row bounds(logits.size());
  for (size_t j = 0; j < bounds.size(); ++j) {
    bounds[j] = through_transform(analysis, transform, logits[j], error[j], slopes[j]);
  }
  return bounds;
}

void token_statistics(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const CrossEntropy problem(call);
  const Linear layer(call);
  GradientBounds gradients(analysis, layer);
  const int argmax = call.find("argmax");
  for (int64_t token = 0; token < call.rows(); ++token) {
    analysis.bounds.set(argmax, token, 0);
    if (problem.ignores(token)) continue;
    Labelled row(analysis, problem, layer, token);
    const reference::Statistics exact(call, token, problem.transformed(row.logits));
    SoftmaxErrors normalised(analysis, exact.supported_z, row.errors.logit_error);
    Row logprob_bounds = normalised.log_p;
    for (size_t j = 0; j < logprob_bounds.size(); ++j) {
      logprob_bounds[j] += analysis.declared(exact.normalised.log_p[j]);
    }
    analysis.bounds.set(call.find("logprob"), token, logprob_bounds[exact.label]);
    analysis.bounds.set_row(call.find("candidate_logprobs"), token,
                            exact.at_candidates(logprob_bounds));
    set_bound(analysis, "entropy", token, entropy_error(row.errors));
    set_bound(analysis, "mean_logit", token, mean_logit_error(analysis, exact, row.errors));
    set_bound(analysis, "log_sum_sq_probs", token,
              log_sum_squares_error(analysis, exact, row.errors));
    if (call.has(argmax)) {
      analysis.bounds.set(argmax, token, argmax_error(row.errors, call.get(argmax, token)));
    }
    if (!reference::wants_gradients(call)) continue;
    row.add_saved_statistics(analysis);
    normalised.add_saved_statistics(analysis, 0);
    const SlopeErrors slopes = statistics_slopes(
        analysis, exact, row.errors, call.has(call.find("support")) ? normalised : row.errors);
    gradients.add(token, problem.transform().pass_back(row.logits, exact.gradient()),
                  pass_back(analysis, problem.transform(), row.logits, row.error, slopes));
  }
  gradients.write();
}

void linear_kl_div(const Analysis& analysis) {
  const Call& call = analysis.exact;
  const Distillation problem(call);
  const reference::Transform transform = problem.student_transform();
  const Linear layer(call);
  GradientBounds gradients(analysis, layer);
  Row loss_errors(call.rows(), 0);
  for (int64_t token = 0; token < call.rows(); ++token) {
    if (!problem.keeps(token)) continue;
    const Row logits = layer.logits(token);
    const Row error = logits_error(analysis, layer, token);
    SoftmaxErrors student = softmax_errors_of(analysis, transform, logits, error);
    set_bound(analysis, "entropy", token, entropy_error(student));
    student.add_saved_statistics(analysis, 0);
    DivergenceErrors errors = divergence_errors(
        analysis, problem, token, transform(logits), student,
        problem.teacher() ? logits_error(analysis, *problem.teacher(), token) : Row());
    loss_errors[token] = errors.loss;
    if (!reference::wants_gradients(call)) continue;
    add_entropy_slope(student, reference::get_or(call, "entropy_upstream", token, 0),
                      errors.slopes);
    const reference::Distribution teacher(problem.teacher_z(token));
    gradients.add(token,
                  transform.pass_back(logits, problem.gradient(token, student.softmax, teacher)),
                  pass_back(analysis, transform, logits, error, errors.slopes));
  }
  set_loss(analysis, loss_errors, problem.divisor());
  gradients.write();
}

}  // namespace

// CUDA's tensor cores and the cpu's bfloat16 kernels need both factors in one 16-bit type, so the
// gradient is rounded to that.
std::optional<DType> narrowed_gradient(std::string_view device, const Problem& problem,
                                       bool has_bfloat16_kernel) {
  if (problem.op.projection < 0) return {};
  const DType dtype = problem.operands[problem.op.primary]->dtype();
  if (size_of(dtype) != 2 || problem.operands[problem.op.projection]->dtype() != dtype) return {};
  const std::string_view name = device.substr(0, device.find(':'));
  const bool is_cuda = name == "cuda" || name == "cuda-emulated";
  constexpr int64_t kFewestClassesToRound = 256;  // on the cpu
  const bool cpu_rounds = has_bfloat16_kernel && dtype == DType::kBF16 &&
                          problem.bind().classes() >= kFewestClassesToRound;
  if (is_cuda || cpu_rounds) return dtype;
  return {};
}

bool has_bfloat16_product(const Problem& problem) {
  if (problem.op.projection < 0) return false;
  const Arguments arguments = problem.bind();
  const auto is_bfloat16 = [&](Role role) {
    return arguments.input(role) != nullptr && arguments.input(role)->dtype == DType::kBF16;
  };
  return (arguments.primary().dtype == DType::kBF16 && is_bfloat16(Role::kLinearWeight)) ||
         (is_bfloat16(Role::kTeacherInput) && is_bfloat16(Role::kTeacherWeight));
}

void add_head_rules(Rules& rules) {
  rules["linear_cross_entropy"] = rules["linear_cross_entropy_grad"] = linear_cross_entropy;
  rules["token_scores"] = rules["token_scores_grad"] = token_scores;
  rules["token_statistics"] = rules["token_statistics_grad"] = token_statistics;
  rules["linear_kl_div"] = rules["linear_kl_div_grad"] = linear_kl_div;
}

}  // namespace oar::conformance
