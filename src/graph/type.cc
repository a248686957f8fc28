#include "graph/type.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace oar::graph {

std::string text_of(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) {
    if (!text.empty()) text += ", ";
    text += size >= 0 ? concat(size) : (size == kBatch ? "batch" : concat(-size, " * batch"));
  }
  return concat('[', text, ']');
}

std::string text_of(const Type& type) { return concat(name_of(type.dtype), text_of(type.shape)); }

Dims sizes_at(const Type& type, int64_t batch) {
  constexpr int64_t kMaxBytes = int64_t{1} << 59;  // as for any tensor
  Dims sizes;
  int64_t bytes = size_of(type.dtype);
  for (int64_t size : type.shape) {
    if ((size < 0 && __builtin_mul_overflow(size, -batch, &size)) ||
        __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) || bytes > kMaxBytes) {
      fail(OAR_INVALID_ARGUMENT, "shape: expected at most 2^59 bytes, got ", text_of(type));
    }
    sizes.push_back(size);
  }
  return sizes;
}

int64_t bytes_at(const Type& type, int64_t batch) {
  return sizes_at(type, batch).product() * size_of(type.dtype);
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  const bool a_longer = a.size() >= b.size();
  Shape result = a_longer ? a : b;
  const Shape& shorter = a_longer ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) return std::nullopt;
    ++size;
  }
  return result;
}

Shape reduced(const Shape& shape, const Shape& axes, bool keepdims) {
  Shape result;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (!std::binary_search(axes.begin(), axes.end(), d)) {
      result.push_back(shape[d]);
    } else if (keepdims) {
      result.push_back(1);
    }
  }
  return result;
}

Shape axes_from(int first, int end) {
  Shape axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace oar::graph
