#include "backends/cuda/rows/row_loss.cuh"

namespace oar::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    sum_kept_weights(Loop loop, const __grid_constant__ Labels labels, double* block_sums) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  double weight = 0;
  if (row < loop.count) {
    const auto label =
        labels.at<double>(labels.labels.offset(loop.locate(row)), loop.axis_size, false);
    // A bad label spoils its own row, and not the others' gradients.
    weight = label.index < 0 && !label.ignored ? 1 : label.weight.raw;
  }
  weight = block_reduce(weight, Add{}, shared_memory());
  if (threadIdx.x == 0) block_sums[blockIdx.x] = weight;
}

}  // namespace

Labels labels_of(const Call& call, int target, const int64_t* ignore_index) {
  if (is_float(call.dtype(target))) return {};
  return {.labels = call.view(target),
          .weights = call.view(target + 1),
          .may_ignore = ignore_index != nullptr,
          .ignore_index = ignore_index != nullptr ? *ignore_index : 0,
          .operand = target,
          .faults = call.faults()};
}

Divisor find_divisor(Call& call, const Labels& labels, int64_t reduction, double option,
                     int tensor) {
  if (reduction != OAR_REDUCTION_MEAN) return {};
  if (option != 0) return known_divisor(option);
  if (call.has(tensor))
    return sum_as_divisor(call, {call.view(tensor).data, call.dtype(tensor), 1});
  const Loop loop = call.loop();
  if (!labels.labels) return known_divisor(static_cast<double>(loop.count));
  const int threads = threads_for(loop.count, kThreads);
  const int64_t blocks = ceil_div(loop.count, threads);
  auto* sums = call.reserve<double>(blocks);
  call.launch(sum_kept_weights, {blocks, threads, block_scratch_bytes<double>(threads)}, loop,
              labels, sums);
  return sum_as_divisor(call, {sums, DType::kF64, blocks});
}

RowLoss RowLoss::start(Call& call, int64_t reduction, const Divisor& divisor) {
  RowLoss result = {.reduced = reduction != OAR_REDUCTION_NONE, .divisor = divisor};
  if (!call.is_forward()) {
    result.upstream = call.view(0);
  } else if (!result.reduced) {
    result.loss = call.view(call.raw.input_count);
  } else {
    const DType dtype = call.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
    result.loss = dense_view(call.reserve<char>(call.raw.loop->count * size_of(dtype)), dtype);
  }
  return result;
}

void RowLoss::finish(Call& call) const {
  if (!loss || !reduced) return;
  write_mean(call, {loss.data, loss.dtype, call.raw.loop->count}, divisor,
             call.view(call.raw.input_count));
}

}  // namespace oar::cuda
