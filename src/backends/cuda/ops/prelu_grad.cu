// prelu's gradients. That of the weight is a sum over the dimensions along which it was broadcast.
#include <bit>

#include "backends/cuda/ops/families.h"
#include "backends/cuda/primitives/element.cuh"
#include "backends/cuda/primitives/reduce.cuh"
#include "backends/cuda/primitives/sum.h"

namespace oar::cuda {

#include "formulas/pointwise/rectifiers.inc"

namespace {

enum { kUpstream, kX, kWeight, kGradX, kGradWeight, kOperands };

constexpr int kThreads = 256;
constexpr int kTermsPerThread = 16;

// Some of the loop's dimensions, and each operand's strides along those.
struct Dimensions {
  Loop loop = {0, {1, 1, 1, 1}, 1, 1};
  View views[kOperands] = {};
};

// A team sums a chunk of one weight's terms. Teams are interleaved if the weights vary fastest.
struct Prelu {
  Dimensions weights;
  Dimensions terms;
  Team team;
  int64_t chunks;
  double* sums;  // [weights, chunks]; null if the weight's gradient is not wanted
};

template <class T>
__global__ void __launch_bounds__(kThreads) sum_chunks(const __grid_constant__ Prelu op) {
  using V = Real<T>;
  const int member = static_cast<int>(threadIdx.x) / op.team.stride;
  const int64_t chunk = blockIdx.x % op.chunks;
  const int64_t weight = blockIdx.x / op.chunks * op.team.stride + threadIdx.x % op.team.stride;
  const bool exists = weight < op.weights.loop.count;
  const int64_t length = int64_t{op.team.size} * kTermsPerThread;
  const int64_t end = exists ? lesser((chunk + 1) * length, op.terms.loop.count) : 0;
  const View* views = op.weights.views;
  const Position outer = op.weights.loop.locate(exists ? weight : 0);
  double sum = 0;
#pragma unroll 1
  for (int64_t term = chunk * length + member; term < end; term += op.team.size) {
    const Position inner = op.terms.loop.locate(term);
    const auto at = [&](int i) { return views[i].offset(outer) + op.terms.views[i].offset(inner); };
    const auto read = [&](int i) { return V(load_float<T>(views[i], at(i))); };
    const Pair<V> gradients = prelu_grad(read(kUpstream), read(kX), read(kWeight));
    if (views[kGradX]) store(views[kGradX], at(kGradX), gradients.first.raw);
    sum += gradients.second.raw;
  }
  if (op.sums == nullptr) return;
  sum = op.team.reduce(sum, Add{}, shared_memory());
  if (exists && member == 0) op.sums[weight * op.chunks + chunk] = sum;
}

// Each weight has `lanes` of a warp.
__global__ void __launch_bounds__(kThreads)
    sum_weights(const __grid_constant__ Prelu op, int lanes) {
  const int64_t weight = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / lanes;
  const bool exists = weight < op.weights.loop.count;
  const unsigned lane = threadIdx.x % lanes;
  double sum = 0;
  for (int64_t chunk = lane; exists && chunk < op.chunks; chunk += lanes) {
    sum += op.sums[weight * op.chunks + chunk];
  }
  sum = Team{1, lanes}.reduce(sum, Add{}, shared_memory());
  if (!exists || lane != 0) return;
  const View& gradient = op.weights.views[kGradWeight];
  store(gradient, gradient.offset(op.weights.loop.locate(weight)), sum);
}

int lanes_for(int64_t items) {
  return static_cast<int>(std::bit_ceil<uint64_t>(lesser<int64_t>(items, kWarpSize)));
}

Prelu divide_dimensions(const Call& call) {
  Prelu op = {};
  const Loop loop = call.loop();
  View views[kOperands];
  for (int i = 0; i < kOperands; ++i) {
    views[i] = call.view(i);
    op.weights.views[i] = {views[i].data, {}, 0, views[i].dtype, views[i].present};
  }
  for (int d = 0; d < loop.rank; ++d) {
    Dimensions& group = views[kGradWeight].strides[d] != 0 ? op.weights : op.terms;
    for (int i = 0; i < kOperands; ++i)
      group.views[i].strides[group.loop.rank] = views[i].strides[d];
    group.loop.sizes[group.loop.rank++] = loop.sizes[d];
    group.loop.count *= loop.sizes[d];
  }
  return op;
}

bool is_empty(const oar_tensor& tensor) {
  for (int d = 0; d < tensor.ndim; ++d) {
    if (tensor.shape[d] == 0) return true;
  }
  return false;
}

void prelu_backward(Call& call) {
  const bool sums = call.has(kGradWeight);
  if (sums && is_empty(call.tensor(kGradWeight))) return;
  Prelu op = divide_dimensions(call);
  const int64_t weights = op.weights.loop.count;
  const bool interleaved = call.view(kGradWeight).strides[0] != 0;
  const int teams = interleaved ? lanes_for(weights) : 1;
  const int threads = threads_for(teams * ceil_div(op.terms.loop.count, kTermsPerThread), kThreads);
  op.team = {teams, threads / teams};
  op.chunks = ceil_div(op.terms.loop.count, op.team.size * kTermsPerThread);
  if (sums) op.sums = call.reserve<double>(weights * op.chunks);
  const Grid grid = {ceil_div(weights, teams) * op.chunks, threads,
                     op.team.scratch_count(threads) * static_cast<int>(sizeof(double))};
  with_compute_type(call.dtype(), [&]<class T>(T) { call.launch(sum_chunks<T>, grid, op); });
  if (!sums) return;
  const int lanes = lanes_for(op.chunks);
  const int summers = threads_for(weights * lanes, kThreads);
  call.launch(sum_weights, {ceil_div(weights * lanes, summers), summers}, op, lanes);
}

}  // namespace

void add_prelu_grad(Kernels& kernels) { kernels.add_map("prelu_grad", prelu_backward); }

}  // namespace oar::cuda
