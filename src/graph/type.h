// What is known of a value before the graph runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/dims.h"
#include "base/dtype.h"

namespace oar::graph {

// A graph has one open (dynamic) size, the batch, which each run sets. A size of -k stands for k
// times the batch.
using Shape = std::vector<int64_t>;
inline constexpr int64_t kBatch = -1;

struct Type {
  DType dtype;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

std::string text_of(const Shape& shape);  // "[batch, 10]"
std::string text_of(const Type& type);    // "float32[batch, 10]"

// These throw Error if the bytes would overflow.
Dims sizes_at(const Type& type, int64_t batch);
int64_t bytes_at(const Type& type, int64_t batch);

// Broadcasts two shapes by NumPy's rule. Returns nullopt if they are incompatible.
std::optional<Shape> broadcast(const Shape& a, const Shape& b);

// The shape after a reduction over `axes`, which must be sorted and not negative.
Shape reduced(const Shape& shape, const Shape& axes, bool keepdims);

// The axes [first, end).
Shape axes_from(int first, int end);

}  // namespace oar::graph
