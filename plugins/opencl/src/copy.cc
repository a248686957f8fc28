#include "copy.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace oar::opencl {
namespace {

// Strides are in bytes.
struct Dimension {
  int64_t size;
  int64_t from;
  int64_t to;
};

// Returns the dimensions sorted by the destination's stride, smallest first. Neighbours are merged
// where they are contiguous in both tensors.
std::vector<Dimension> dimensions_of(const oar_tensor& from, const oar_tensor& to, int64_t size) {
  std::vector<Dimension> given;
  for (int d = 0; d < to.ndim; ++d) {
    if (to.shape[d] > 1)
      given.push_back({to.shape[d], from.strides[d] * size, to.strides[d] * size});
  }
  std::ranges::sort(given, {}, [](const Dimension& d) { return std::abs(d.to); });
  std::vector<Dimension> merged = {{1, size, size}};
  for (const Dimension& next : given) {
    Dimension& last = merged.back();
    if (next.from == last.size * last.from && next.to == last.size * last.to) {
      last.size *= next.size;
    } else {
      merged.push_back(next);
    }
  }
  return merged;
}

struct Copier {
  const Queue& queue;
  Kernel& kernel;
  cl_mem source;
  cl_mem target;

  Event run(CopyPlan plan, std::span<const Dimension> dimensions) const {
    Event last;
    if (dimensions.size() > kMostCopyRank) {
      const Dimension& outer = dimensions.back();
      for (int64_t i = 0; i < outer.size; ++i, plan.from += outer.from, plan.to += outer.to) {
        last = run(plan, dimensions.first(dimensions.size() - 1));
      }
      return last;
    }
    for (const Dimension& dimension : dimensions) {
      plan.count *= plan.sizes[plan.rank] = dimension.size;
      plan.from_strides[plan.rank] = dimension.from;
      plan.to_strides[plan.rank++] = dimension.to;
    }
    const int64_t per_group = kernel.group_size() * plan.elements_per_item;
    queue.keep_order();
    return kernel.enqueue(queue.handle,
                          std::array{by_value(source), by_value(target), by_value(plan)},
                          (plan.count + per_group - 1) / per_group);
  }
};

}  // namespace

void copy_tensor(const Queue& queue, const oar_tensor& from, const oar_tensor& to) {
  static const Program& strided = program({"copy.cl"});
  cl_mem source = queue.buffer(from);
  cl_mem target = queue.buffer(to);
  const int32_t size = to.dtype.bits / 8;
  const std::vector<Dimension> dimensions = dimensions_of(from, to, size);
  Event done;
  if (dimensions.size() == 1) {
    cl_event copied = nullptr;
    queue.keep_order();
    OAR_CL(clEnqueueCopyBuffer, queue.handle, source, target, from.byte_offset, to.byte_offset,
           dimensions[0].size * size, 0, nullptr, &copied);
    done.reset(copied);
  } else {
    CopyPlan plan = {};
    plan.count = 1;
    plan.from = static_cast<int64_t>(from.byte_offset);
    plan.to = static_cast<int64_t>(to.byte_offset);
    plan.elements_per_item = queue.device.hardware.tuning.vectors_per_item;
    plan.element_size = size;
    Kernel& kernel = queue.device.kernels_in(queue.context).get(strided, false);
    done = Copier{queue, kernel, source, target}.run(
        plan, std::span(dimensions).subspan(dimensions[0].size == 1 ? 1 : 0));
  }
  queue.submit({.done = std::move(done)});
}

}  // namespace oar::opencl
