// A copy with any strides. The host uses it to make a tensor dense when its layout has too many
// dimensions for a kernel's loop.
#include <cstdlib>

#include "backends/cuda/primitives/element.cuh"
#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/runtime/runtime.h"

namespace oar::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMostDimensions = 65;  // a tensor's, and the bytes of a misaligned element

struct Copy {
  struct Dimension {
    int64_t size;
    int64_t from_stride;  // in bytes
    int64_t to_stride;
  };

  const char* from;
  char* to;
  int64_t count;
  int element_bytes;
  int rank;
  Dimension dimensions[kMostDimensions];  // in the order of the destination, innermost first

  void add(Dimension dimension) {
    if (dimension.size == 1) return;
    count *= dimension.size;
    int d = rank++;
    for (; d > 0 && std::abs(dimensions[d - 1].to_stride) > std::abs(dimension.to_stride); --d) {
      dimensions[d] = dimensions[d - 1];
    }
    dimensions[d] = dimension;
  }
};

__global__ void copy_elements(const __grid_constant__ Copy copy) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < copy.count; i += step) {
    const char* from = copy.from;
    char* to = copy.to;
    int64_t rest = i;
#pragma unroll 1
    for (int d = 0; d < copy.rank; ++d) {
      const Copy::Dimension& dimension = copy.dimensions[d];
      const int64_t index = rest % dimension.size;
      rest /= dimension.size;
      from += index * dimension.from_stride;
      to += index * dimension.to_stride;
    }
    copy_element(to, from, copy.element_bytes);
  }
}

}  // namespace

void copy_tensor(int id, void* stream, const oar_tensor& from, const oar_tensor& to) {
  const int size = size_of(dtype_of(from.dtype));
  Copy copy = {address_of(from), address_of(to), 1, size, 0, {}};
  if ((misalignment(copy.from) | misalignment(copy.to)) % size != 0) {
    copy.element_bytes = 1;
    copy.add({size, 1, 1});
  }
  for (int d = 0; d < from.ndim; ++d) {
    copy.add({from.shape[d], from.strides[d] * size, to.strides[d] * size});
  }
  const int threads = static_cast<int>(lesser<int64_t>(round_up(copy.count, kWarpSize), kThreads));
  launch(id, stream, copy_elements, {lesser(ceil_div(copy.count, kThreads), kMaxBlocks), threads},
         copy);
}

}  // namespace oar::cuda
