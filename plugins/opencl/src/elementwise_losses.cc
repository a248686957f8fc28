#include <oarlock/loss_options.h>

#include <cmath>

#include "elements.h"
#include "pointwise.h"

namespace oar::opencl {
namespace {

using namespace pointwise;  // NOLINT(google-build-using-namespace)

// What a mean divides by.
enum class Mean : uint8_t {
  kElements,
  kWeights,      // the sum of the third input, if there is one
  kKeptTargets,  // the number of targets that differ from the ignored value, the first constant
};

struct Loss {
  Formula formula;  // named as the op is, unless `op` is set
  Constants (*constants)(const Job&) = no_constants;
  Mean mean = Mean::kElements;
  const char* op = nullptr;
};

void find_divisor(Job& job, Mean mean, int64_t reduction, const Constants& constants,
                  Launch& launch) {
  static const Program& divisor_terms = program_of(
      {.file = "binary_losses.cl", .name = "divisor_term", .constants = 2, .is_loss = true});
  const oar_tensor& x = *job.call.operands[job.call.primary];
  if (reduction == OAR_REDUCTION_BATCHMEAN && x.ndim > 0) {
    launch.set_divisor(static_cast<double>(x.shape[0]));
  }
  if (reduction != OAR_REDUCTION_MEAN) return;
  launch.set_divisor(static_cast<double>(job.call.loop->count));
  const bool counts = mean == Mean::kKeptTargets && !std::isnan(constants[0]);
  const int summed = job.call.primary + (counts ? 1 : 2);
  if (!counts && !(mean == Mean::kWeights && job.has(summed))) return;
  Launch sum = job.prepare({summed});
  sum.set_real(0, counts ? 1 : 0);
  sum.set_real(1, counts ? constants[0] : 0);
  sum.set_integer(kIsReduced, 1);
  job.sum_to_divisor(divisor_terms, sum, Walk::kElements, launch, kDivisor);
}

void run(Job& job, const Loss& loss, const Program& source, bool is_gradient) {
  // The options of every loss start with the fields of oar_loss_options.
  const int64_t reduction = job.options<oar_loss_options>().reduction;
  const Constants constants = loss.constants(job);
  if (loss.formula.domains != std::array<Domain, 3>{}) job.expect_faults();
  Launch launch = prepare(job, is_gradient, constants);
  launch.set_integer(kIsReduced, reduction != OAR_REDUCTION_NONE ? 1 : 0);
  find_divisor(job, loss.mean, reduction, constants, launch);
  if (is_gradient || reduction == OAR_REDUCTION_NONE)
    return job.run(source, launch, Walk::kElements);
  launch.remove(kValue);
  job.sum_to_output(source, launch, Walk::kElements, kDivisor, job.call.input_count);
}

void add(std::vector<Op>& ops, const Loss& loss) {
  const Program* source = &program_of(loss.formula);
  const std::string name = loss.op != nullptr ? loss.op : loss.formula.name;
  ops.push_back({name, false, [=](Job& job) { run(job, loss, *source, false); }});
  ops.push_back({name + "_grad", false, [=](Job& job) { run(job, loss, *source, true); }});
}

Formula formula(std::string_view file, const char* name, int inputs, int gradients,
                int constants = 0, std::array<Domain, 3> domains = {}) {
  return {file, name, inputs, gradients, constants, true, domains};
}

Constants ignored_target(const Job& job) {
  const auto& options = job.options<oar_binary_cross_entropy_with_logits_options>();
  return {rounded_to(job.type(job.call.primary + 1), options.ignore_value)};
}

Constants focal_constants(const Job& job) {
  const auto& options = job.options<oar_sigmoid_focal_loss_options>();
  if (options.alpha < 0) return {1, 1, options.gamma};
  return {options.alpha, 1 - options.alpha, options.gamma};
}

}  // namespace

void add_elementwise_losses(std::vector<Op>& ops) {
  std::string_view file = "binary_losses.cl";
  add(ops, {formula(file, "binary_cross_entropy", 3, 2, 0, {kProbability, kProbability})});
  add(ops, {formula(file, "logistic_loss", 4, 2, 1), ignored_target, Mean::kKeptTargets,
            "binary_cross_entropy_with_logits"});
  add(ops, {formula(file, "sigmoid_focal_loss", 3, 2, 3), focal_constants});

  file = "distance_losses.cl";
  add(ops, {formula(file, "mse_loss", 3, 2), no_constants, Mean::kWeights});
  add(ops, {formula(file, "l1_loss", 3, 2), no_constants, Mean::kWeights});
  add(ops, {formula(file, "smooth_l1_loss", 2, 2, 1), fields<&oar_smooth_l1_loss_options::beta>});
  add(ops, {formula(file, "huber_loss", 3, 2, 1), fields<&oar_huber_loss_options::delta>});
  add(ops, {formula(file, "hinge_loss", 2, 1, 0, {kAnything, kZeroOrOne})});
  add(ops, {formula(file, "hinge_embedding_loss", 2, 1, 1),
            fields<&oar_hinge_embedding_loss_options::margin>});
  add(ops, {formula(file, "margin_ranking_loss", 3, 3, 1),
            fields<&oar_margin_ranking_loss_options::margin>});
  add(ops, {formula(file, "soft_margin_loss", 2, 2)});

  file = "likelihood_losses.cl";
  using Poisson = oar_poisson_nll_loss_options;
  using Gaussian = oar_gaussian_nll_loss_options;
  add(ops, {formula(file, "kl_div", 2, 2, 1), fields<&oar_kl_div_options::log_target>});
  add(ops, {formula(file, "poisson_nll_loss", 2, 2, 3),
            fields<&Poisson::log_input, &Poisson::full, &Poisson::eps>});
  add(ops, {formula(file, "gaussian_nll_loss", 3, 3, 2, {kAnything, kAnything, kNonNegative}),
            fields<&Gaussian::full, &Gaussian::eps>});
  add(ops, {formula(file, "log_loss", 2, 2, 1), fields<&oar_log_loss_options::epsilon>});
}

}  // namespace oar::opencl
