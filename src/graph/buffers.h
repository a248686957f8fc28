// Assigns memory to a graph's values. Values whose lifetimes do not overlap share a buffer.
#pragma once

#include <vector>

#include "graph/program.h"

namespace oar::graph {

class Buffers {
 public:
  explicit Buffers(const Graph& graph);

  // Sizes the buffers for a run. It allocates only if they need more than ever before.
  void prepare(int64_t batch, std::span<const Tensor> outputs);

  // Where a node is to write `value`: the caller's tensor for an output, or else a buffer.
  Tensor place_for(Value value) const;
  // Where a reshape puts a copy, if its input's strides allow no view.
  std::byte* spare_for(Value value) const { return data_ + buffers_[buffer_of_[value]].offset; }

 private:
  struct Buffer {
    std::vector<Value> values;
    size_t offset = 0;
  };

  const Graph& graph_;
  std::vector<Buffer> buffers_;
  std::vector<int> buffer_of_;  // each value's buffer, or -1
  std::vector<int> output_of_;  // each value's index among the graph's outputs, or -1
  Block block_;
  std::byte* data_ = nullptr;
  int64_t batch_ = 0;
  std::span<const Tensor> outputs_;
};

}  // namespace oar::graph
