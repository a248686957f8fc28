// The losses of rows along a class axis. kernels/labels.cl lists their operands and numbers.
#include <oarlock/loss_options.h>

#include "ops.h"

namespace oar::opencl {
namespace {

enum { kLogits, kTarget, kWeight, kDivisor, kUpstream, kStats, kSoftmax, kLoss };
enum {
  kIgnoreIndex,
  kKeep,
  kSmoothing,
  kSmoothingPerClass,
  kScale,
  kCap,
  kGain,
  kZLoss,
  kCountsRows
};
enum { kMargin = 1, kPower };

// Which of an op's operands each of the kernel's is.
struct Operands {
  int logits;
  int target;
  int weight;
  int divisor = kNone;
  int upstream = kNone;
  int stats = kNone;
  int softmax = kNone;
  int loss = kNone;
  int grad_logits = kNone;
  int grad_target = kNone;

  Launch prepare(const Job& job) const {
    return job.prepare({logits, target, weight, divisor, upstream, stats, softmax, loss,
                        grad_logits, grad_target});
  }
};

// How the rows' losses are put together.
struct Reduction {
  int64_t kind;
  double divisor = 0;        // 0: none was given
  bool over_labels = false;  // a mean divides by the kept labels' weights, not by the rows
  bool has_z_loss = false;   // that term's mean is over the kept rows themselves
};

using SetOptions = Reduction (*)(const Job&, Launch&);

void run(Job& job, const Program& source, const Operands& operands, SetOptions set_options) {
  static const Program& kept_weight = program({"rows.cl", "labels.cl", "kept_weight.cl"});
  Launch launch = operands.prepare(job);
  const Reduction reduction = set_options(job, launch);
  if (reduction.kind == OAR_REDUCTION_MEAN && !job.has(operands.divisor)) {
    const auto rows = static_cast<double>(job.call.loop->count);
    launch.set_divisor(reduction.divisor != 0 ? reduction.divisor : rows);
    if (reduction.divisor == 0 && reduction.over_labels) {
      if (reduction.has_z_loss && job.has(operands.weight)) {
        Launch unweighted = launch;
        unweighted.remove(kWeight);
        job.sum_to_scratch(kept_weight, unweighted, Walk::kLabels, offsetof(Scratch, kept_rows));
        launch.set_integer(kCountsRows, 1);
      }
      job.sum_to_divisor(kept_weight, launch, Walk::kLabels, launch, kDivisor);
    }
  }
  if (operands.loss == kNone || reduction.kind == OAR_REDUCTION_NONE) {
    return job.run(source, launch, Walk::kRows);
  }
  launch.remove(kLoss);
  job.sum_to_output(source, launch, Walk::kRows, kDivisor, operands.loss);
}

void add(std::vector<Op>& ops, const char* name, const Program& source, const Operands& operands,
         SetOptions set_options, bool takes_labels = true) {
  ops.push_back({name, true,
                 [=, source = &source](Job& job) {
                   if (takes_labels && job.type(operands.target) >= kI64) job.expect_faults();
                   run(job, *source, operands, set_options);
                 },
                 takes_labels});
}

Reduction cross_entropy_options(const Job& job, Launch& launch) {
  const auto& options = job.options<oar_cross_entropy_options>();
  const auto classes = static_cast<double>(job.call.loop->axis_size);
  launch.set_integer(kIgnoreIndex, options.ignore_index);
  launch.set_real(kKeep, 1 - options.label_smoothing);
  launch.set_real(kSmoothing, options.label_smoothing);
  launch.set_real(kSmoothingPerClass, classes == 0 ? 0 : options.label_smoothing / classes);
  launch.set_real(kScale, options.logit_scale);
  launch.set_real(kCap, options.softcap);
  launch.set_real(kGain, options.softcap == 0 ? 0 : options.logit_scale / options.softcap);
  launch.set_real(kZLoss, options.z_loss);
  return {options.reduction, options.divisor, launch.plan.operands[kTarget].type >= kI64,
          options.z_loss != 0};
}

void add_cross_entropy(std::vector<Op>& ops) {
  const auto source = [](int forward, int from_softmax) -> const Program& {
    return program({"rows.cl", "logits.cl", "labels.cl", "cross_entropy.cl"},
                   define("FORWARD", forward) + define("FROM_SOFTMAX", from_softmax));
  };
  add(ops, "cross_entropy", source(1, 0),
      {.logits = 0,
       .target = 1,
       .weight = 2,
       .divisor = 3,
       .stats = 6,
       .softmax = 5,
       .loss = 4,
       .grad_logits = 7},
      cross_entropy_options);
  Operands backward = {.logits = 1,
                       .target = 2,
                       .weight = 3,
                       .divisor = 4,
                       .upstream = 0,
                       .stats = 5,
                       .softmax = 6,
                       .grad_logits = 7};
  add(ops, "cross_entropy_grad_from_softmax", source(0, 1), backward, cross_entropy_options);
  backward.grad_target = 8;
  add(ops, "cross_entropy_grad", source(0, 0), backward, cross_entropy_options);
}

Reduction nll_options(const Job& job, Launch& launch) {
  const auto& options = job.options<oar_nll_loss_options>();
  launch.set_integer(kIgnoreIndex, options.ignore_index);
  return {options.reduction, options.divisor, true};
}

Reduction multi_margin_options(const Job& job, Launch& launch) {
  const auto& options = job.options<oar_multi_margin_loss_options>();
  launch.set_real(kMargin, options.margin);
  launch.set_integer(kPower, options.p);
  return {options.reduction};
}

Reduction multilabel_options(const Job& job, Launch& /*launch*/) {
  return {job.options<oar_multilabel_soft_margin_loss_options>().reduction};
}

}  // namespace

void add_class_losses(std::vector<Op>& ops) {
  add_cross_entropy(ops);
  const auto source = [](const char* function) -> const Program& {
    return program({"terms.cl", "binary_losses.cl", "rows.cl", "labels.cl", "class_losses.cl"},
                   define("OP", function));
  };
  add(ops, "nll_loss", source("nll_loss"),
      {.logits = 0, .target = 1, .weight = 2, .divisor = 3, .loss = 4, .grad_logits = 5},
      nll_options);
  add(ops, "nll_loss_grad", source("nll_loss"),
      {.logits = 1, .target = 2, .weight = 3, .divisor = 4, .upstream = 0, .grad_logits = 5},
      nll_options);

  const Operands forward = {.logits = 0, .target = 1, .weight = 2, .loss = 3, .grad_logits = 4};
  Operands backward = {.logits = 1, .target = 2, .weight = 3, .upstream = 0, .grad_logits = 4};
  add(ops, "multi_margin_loss", source("multi_margin_loss"), forward, multi_margin_options);
  add(ops, "multi_margin_loss_grad", source("multi_margin_loss"), backward, multi_margin_options);
  backward.grad_target = 5;
  const Program& multilabel = source("multilabel_soft_margin_loss");
  add(ops, "multilabel_soft_margin_loss", multilabel, forward, multilabel_options, false);
  add(ops, "multilabel_soft_margin_loss_grad", multilabel, backward, multilabel_options, false);
}

}  // namespace oar::opencl
