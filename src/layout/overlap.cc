#include "layout/overlap.h"

#include <cstdlib>

namespace oar {
namespace {

struct ByteRange {
  int64_t begin;
  int64_t end;
};

// The range of bytes that `tensor` touches, counted from `origin`. Given a period, it leaves out
// the dimensions whose stride is a multiple of it, and so gives the range of offsets modulo the
// period.
ByteRange byte_range(const Tensor& tensor, const std::byte* origin, int64_t period = 0) {
  const auto start = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) -
                                          reinterpret_cast<uintptr_t>(origin));
  ByteRange range = {start, start + size_of(tensor.dtype)};
  for (int d = 0; d < tensor.rank(); ++d) {
    const int64_t step = tensor.strides[d] * size_of(tensor.dtype);
    if (period != 0 && step % period == 0) continue;
    (step < 0 ? range.begin : range.end) += step * (tensor.shape[d] - 1);
  }
  return range;
}

// Whether the two interleave without touching, as two column ranges of one matrix do: modulo one of
// a's strides, their byte ranges are disjoint.
bool interleaved(const Tensor& a, const Tensor& b) {
  return std::ranges::any_of(a.strides, [&](int64_t stride) {
    const int64_t period = std::abs(stride) * size_of(a.dtype);
    if (period == 0) return false;
    const ByteRange first = byte_range(a, a.data, period);
    const ByteRange second = byte_range(b, a.data, period);
    const int64_t gap = ((second.begin - first.begin) % period + period) % period;
    return gap >= first.end - first.begin && gap + (second.end - second.begin) <= period;
  });
}

}  // namespace

std::span<std::byte> bytes_touched(const Tensor& tensor) {
  if (tensor.size() == 0) return {};
  const ByteRange range = byte_range(tensor, tensor.data);
  return {tensor.data + range.begin, tensor.data + range.end};
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.size() == 0) return false;
  // There is no overlap if each dimension's stride is larger than the span of all dimensions with
  // smaller strides.
  for (int d = 0; d < tensor.rank(); ++d) {
    if (tensor.shape[d] == 1) continue;
    const int64_t step = std::abs(tensor.strides[d]);
    int64_t reach = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      const int64_t other_step = std::abs(tensor.strides[other]);
      if (other != d && other_step <= step) reach += other_step * (tensor.shape[other] - 1);
    }
    if (step <= reach) return true;
  }
  return false;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.size() == 0 || b.size() == 0 || a.handle != b.handle) return false;
  const ByteRange first = byte_range(a, a.data);
  const ByteRange second = byte_range(b, a.data);
  if (first.end <= second.begin || second.end <= first.begin) return false;
  return !interleaved(a, b) && !interleaved(b, a);
}

bool same_view(const Tensor& a, const Tensor& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

}  // namespace oar
