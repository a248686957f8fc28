#include <algorithm>

#include "pointwise.h"

namespace oar::opencl {
namespace {

using pointwise::program_of;

// The operands of prelu_grad.
enum { kUpstream, kX, kWeight, kGradX, kGradWeight, kOperandCount };

// The operands of kernels/prelu.cl that hold only strides, and its indices into Plan::numbers.
enum { kRepeatsOfX = 3, kRepeatsOfUpstream };
enum { kRepeats, kRepeatSizes };

// With a single weight there is only one sum, so it is split over all the work-groups.
void sum_for_one_weight(Job& job) {
  static const Program& terms = program_of(
      {.file = "rectifiers.cl", .name = "prelu_weight_term", .inputs = 2, .is_loss = true});
  Launch launch = job.prepare({kX, kUpstream});
  launch.set_integer(pointwise::kIsReduced, 1);
  job.sum_to_output(terms, launch, Walk::kElements, pointwise::kDivisor, kGradWeight);
}

// `kept` and `summed` are dimensions of the call's loop, innermost first.
void sum_for_each_weight(Job& job, const std::vector<int>& kept, const std::vector<int>& summed) {
  static const Program& source = program({"terms.cl", "rectifiers.cl", "rows.cl", "prelu.cl"});
  const oar_loop& elements = *job.call.loop;
  std::array<oar_loop_strides, kOperandCount> strides = {};
  oar_loop rows = {sizeof rows, OAR_LOOP_COLUMNS, 0, {}, 1, 1, strides.data()};
  for (auto d = kept.rbegin(); d != kept.rend(); ++d, ++rows.rank) {
    rows.count *= rows.sizes[rows.rank] = elements.sizes[*d];
    for (int i = 0; i < kOperandCount; ++i) {
      strides[i].outer[rows.rank] = elements.strides[i].outer[*d];
    }
  }
  if (!summed.empty()) {
    rows.axis_size = elements.sizes[summed[0]];
    for (int i = 0; i < kOperandCount; ++i) strides[i].axis = elements.strides[i].outer[summed[0]];
    if (strides[kX].axis == 1) rows.shape = OAR_LOOP_ROWS;
  }

  Launch launch = job.prepare(std::array<int, 3>{kX, kUpstream, kGradWeight}, rows);
  for (int i = 1; i < OAR_LOOP_MAX_RANK; ++i) {
    const bool exists = i < std::ssize(summed);
    launch.set_integer(kRepeatSizes + i - 1, exists ? elements.sizes[summed[i]] : 1);
    if (!exists) continue;
    launch.repeats *= elements.sizes[summed[i]];
    launch.plan.operands[kRepeatsOfX].outer[i] = elements.strides[kX].outer[summed[i]];
    launch.plan.operands[kRepeatsOfUpstream].outer[i] =
        elements.strides[kUpstream].outer[summed[i]];
  }
  launch.set_integer(kRepeats, launch.repeats);
  job.run(source, launch, Walk::kRows);
}

void write_weight_gradient(Job& job) {
  const oar_tensor& gradient = *job.call.operands[kGradWeight];
  if (std::count(gradient.shape, gradient.shape + gradient.ndim, 0) > 0) return;
  const oar_loop& loop = *job.call.loop;
  std::vector<int> kept;
  std::vector<int> summed;
  for (int d = loop.rank - 1; d >= 0; --d) {
    (loop.strides[kGradWeight].outer[d] == 0 ? summed : kept).push_back(d);
  }
  kept.empty() ? sum_for_one_weight(job) : sum_for_each_weight(job, kept, summed);
}

}  // namespace

void add_prelu(std::vector<Op>& ops) {
  const Program* source = &program_of({.file = "rectifiers.cl", .name = "leaky_relu", .inputs = 2});
  ops.push_back({"prelu", false, [=](Job& job) {
                   job.run(*source, pointwise::prepare(job, false, {}), Walk::kElements);
                 }});
  ops.push_back({"prelu_grad", false, [=](Job& job) {
                   // First, since grad_x may overwrite an input.
                   if (job.has(kGradWeight)) write_weight_gradient(job);
                   if (!job.has(kGradX)) return;
                   job.run(*source, pointwise::prepare(job, true, {}), Walk::kElements);
                 }});
}

}  // namespace oar::opencl
