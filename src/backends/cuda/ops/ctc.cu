// Connectionist temporal classification. No kernel adds with atomics, so results are repeatable.
#include "ops/ctc.h"

#include "backends/cuda/ctc/problem.cuh"
#include "backends/cuda/ops/families.h"
#include "backends/cuda/primitives/sum.h"

namespace oar::cuda {
namespace {

using oar::ctc::Backward;
using oar::ctc::Forward;

// With more, the size of the workspace could overflow. No device has the memory for them anyway.
constexpr int64_t kMostColumns = int64_t{1} << 36;

View strided_view(const Call& call, int operand) {
  View view = call.view(operand);
  for (int d = 0; view && d < call.tensor(operand).ndim && d < 3; ++d) {
    view.strides[d] = call.tensor(operand).strides[d];
  }
  return view;
}

ctc::Problem describe(const Call& call, bool has_logits) {
  const int first = call.raw.primary;
  const oar_tensor& targets = call.tensor(first + Forward::kTargets);
  const int64_t* shape = call.tensor(first).shape;
  ctc::Problem problem = {};
  problem.scores = strided_view(call, first);
  problem.targets = strided_view(call, first + Forward::kTargets);
  problem.input_lengths = strided_view(call, first + Forward::kInputLengths);
  problem.target_lengths = strided_view(call, first + Forward::kTargetLengths);
  if (call.is_forward()) {
    problem.loss = strided_view(call, Forward::kLoss);
    problem.gradient = strided_view(call, Forward::kGradLogProbs);
  } else {
    problem.upstream = strided_view(call, Backward::kUpstream);
    problem.gradient = strided_view(call, Backward::kGradLogProbs);
  }
  problem.options = call.options<oar_ctc_loss_options>();
  problem.first_input = first;
  problem.has_logits = has_logits;
  problem.is_padded = targets.ndim == 2;
  problem.label_room = targets.shape[targets.ndim - 1];
  if (shape[1] == 0) return problem;  // only then may the other sizes be too large for an int
  problem.frames = static_cast<int>(shape[0]);
  problem.batch = static_cast<int>(shape[1]);
  problem.classes = static_cast<int>(shape[2]);
  problem.columns = problem.is_padded ? problem.batch * problem.most_columns()
                                      : lesser(problem.label_room, kMostColumns) + problem.batch;
  if (greater(problem.columns, shape[0] * shape[1]) > kMostColumns) {
    throw Error(OAR_UNSUPPORTED, "expected at most 2^36 frames and labels in a batch, got more");
  }
  return problem;
}

template <bool kHasLogits>
void ctc_loss(Call& call) {
  ctc::Problem problem = describe(call, kHasLogits);
  const int64_t batch = problem.batch;
  problem.earlier_labels = call.reserve<int64_t>(batch);
  problem.sequences = call.reserve<ctc::Sequence>(batch);
  problem.column_table = call.reserve<ctc::Column>(problem.columns);
  problem.is_own = call.reserve<bool>(batch * problem.classes);
  problem.frame_table = call.reserve<ctc::Frame>(batch * problem.frames);
  problem.terms = call.reserve<double>(batch);

  ctc::read_sequences(call, problem);
  ctc::measure_frames(call, problem);
  ctc::sweep_lattices(call, problem);
  if (problem.gradient) ctc::write_other_classes(call, problem);
  if (problem.loss && problem.is_reduced()) {
    write_mean(call, {problem.terms, DType::kF64, batch},
               known_divisor(problem.is_mean() ? problem.batch : 1), problem.loss);
  }
}

}  // namespace

void add_ctc(Kernels& kernels) {
  kernels.add("ctc_loss", OAR_LOOP_STRIDED, ctc_loss<false>);
  kernels.add("ctc_loss_grad", OAR_LOOP_STRIDED, ctc_loss<false>);
  kernels.add("ctc_loss_with_logits", OAR_LOOP_STRIDED, ctc_loss<true>);
  kernels.add("ctc_loss_with_logits_grad", OAR_LOOP_STRIDED, ctc_loss<true>);
}

}  // namespace oar::cuda
