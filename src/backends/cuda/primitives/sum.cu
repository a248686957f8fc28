#include "backends/cuda/primitives/sum.h"

#include <bit>

#include "backends/cuda/primitives/element.cuh"
#include "backends/cuda/primitives/reduce.cuh"

namespace oar::cuda {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kBlockTerms = 16 * kMostThreads;

// Each block stores the sum of its terms, divided by `divisor`. If `as_divisor` is not null, the
// sum is itself a mean's divisor, and is stored there instead.
__global__ void __launch_bounds__(kMostThreads)
    sum_terms(Terms terms, Divisor divisor, View result, Denominator* as_divisor) {
  const int64_t first = int64_t{blockIdx.x} * kBlockTerms;
  const int64_t end = lesser(terms.count, first + kBlockTerms);
  Compensated own = {0, 0};
  for (int64_t i = first + threadIdx.x; i < end; i += blockDim.x) {
    own = own + Compensated{load<double>(terms.data, terms.dtype, i), 0};
  }
  const double sum = block_reduce(own, Add{}, shared_memory()).value();
  if (threadIdx.x != 0) return;
  if (as_divisor != nullptr) {
    *as_divisor = Denominator::of(sum);
  } else {
    store(result, blockIdx.x, sum / divisor.value());
  }
}

Grid grid_for(const Terms& terms) {
  const int threads = threads_for(ceil_div(terms.count, 4), kMostThreads);
  return {greater<int64_t>(ceil_div(terms.count, kBlockTerms), 1), threads,
          block_scratch_bytes<Compensated>(threads)};
}

Terms for_one_block(Call& call, Terms terms) {
  while (terms.count > kBlockTerms) {
    const Grid grid = grid_for(terms);
    const View sums = dense_view(call.reserve<double>(grid.blocks), DType::kF64);
    call.launch(sum_terms, grid, terms, Divisor{}, sums, nullptr);
    terms = {sums.data, DType::kF64, grid.blocks};
  }
  return terms;
}

}  // namespace

int threads_for(int64_t items, int most) {
  return static_cast<int>(
      std::bit_ceil<uint64_t>(lesser<int64_t>(greater<int64_t>(items, kWarpSize), most)));
}

Divisor sum_as_divisor(Call& call, const Terms& terms) {
  const Terms few = for_one_block(call, terms);
  auto* found = call.reserve<Denominator>(1);
  call.launch(sum_terms, grid_for(few), few, Divisor{}, View{}, found);
  return {.found = found};
}

void write_mean(Call& call, const Terms& terms, const Divisor& divisor, const View& result) {
  const Terms few = for_one_block(call, terms);
  call.launch(sum_terms, grid_for(few), few, divisor, result, nullptr);
}

}  // namespace oar::cuda
