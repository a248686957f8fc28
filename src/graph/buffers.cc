#include "graph/buffers.h"

#include <algorithm>
#include <map>
#include <set>

namespace oar::graph {
namespace {

// Whether the node's output is a view of its first input's memory, with another shape.
bool is_view(const Node& node) {
  return node.kind == Kind::kTranspose || node.kind == Kind::kReshape ||
         node.kind == Kind::kSumGrad;
}

// Returns the index of the last node that reads each value, directly or through a view.
std::vector<int> last_reads(const Graph& graph) {
  const int count = static_cast<int>(graph.nodes().size());
  std::vector<int> last(graph.value_count(), -1);
  for (const Port& port : graph.outputs()) last[port.value] = count;
  for (int n = count - 1; n >= 0; --n) {
    const Node& node = graph.nodes()[n];
    const bool shape_only = node.kind == Kind::kSumGrad || node.kind == Kind::kMeanGrad;
    for (const Value input : std::span(node.inputs).first(shape_only ? 1 : node.inputs.size())) {
      if (input == kAbsent) continue;
      last[input] = std::max({last[input], n, is_view(node) ? last[node.outputs[0]] : n});
    }
  }
  return last;
}

// Hands out buffers by number, and takes each back after the node that last reads it.
class Pool {
 public:
  // Returns the free buffer that is nearest in size, or a new one if none is free. Calls must come
  // in the order of the nodes.
  int take(int64_t bytes, int node, int last_read) {
    for (; !busy_.empty() && busy_.begin()->first < node; busy_.erase(busy_.begin())) {
      free_.insert(busy_.begin()->second);
    }
    auto nearest = free_.lower_bound({bytes, 0});
    if (nearest != free_.begin() &&
        (nearest == free_.end() || bytes - std::prev(nearest)->first < nearest->first - bytes)) {
      --nearest;
    }
    const auto [size, number] = free_.empty() ? Entry{0, count_++} : free_.extract(nearest).value();
    busy_.emplace(last_read, Entry{std::max(size, bytes), number});
    return number;
  }

  int count() const { return count_; }

 private:
  using Entry = std::pair<int64_t, int>;  // a buffer's size, and its number

  std::set<Entry> free_;
  std::multimap<int, Entry> busy_;  // by the node that last reads it
  int count_ = 0;
};

}  // namespace

Buffers::Buffers(const Graph& graph)
    : graph_(graph), buffer_of_(graph.value_count(), -1), output_of_(graph.value_count(), -1) {
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) output_of_[graph.outputs()[i].value] = i;
  const std::vector<int> last = last_reads(graph);
  Pool pool;
  for (int n = 0; n < std::ssize(graph.nodes()); ++n) {
    const Node& node = graph.nodes()[n];
    if (node.op == nullptr || (is_view(node) && node.kind != Kind::kReshape)) continue;
    // What an op wrote into a buffer is row-major, so it reshapes without a copy.
    if (node.kind == Kind::kReshape && buffer_of_[node.inputs[0]] >= 0) continue;
    for (const Value value : node.outputs) {
      if (value == kAbsent || (output_of_[value] >= 0 && !is_view(node))) continue;
      constexpr int64_t kTypicalBatch = 64;
      const int64_t bytes = bytes_at(graph.type(value), kTypicalBatch);
      buffer_of_[value] = pool.take(bytes, n, std::max(last[value], n));
      buffers_.resize(pool.count());
      buffers_[buffer_of_[value]].values.push_back(value);
    }
  }
}

void Buffers::prepare(int64_t batch, std::span<const Tensor> outputs) {
  constexpr size_t kBeyondAnyMemory = size_t{1} << 62;  // keeps the sum from overflowing
  size_t total = 0;
  for (Buffer& buffer : buffers_) {
    int64_t bytes = 0;
    for (const Value value : buffer.values) {
      bytes = std::max(bytes, bytes_at(graph_.type(value), batch));
    }
    buffer.offset = total;
    total = std::min<size_t>(total + round_up(bytes, kWorkspaceAlignment), kBeyondAnyMemory);
  }
  data_ = block_.reserve(total);
  batch_ = batch;
  outputs_ = outputs;
}

Tensor Buffers::place_for(Value value) const {
  if (output_of_[value] >= 0) return outputs_[output_of_[value]];
  return tensor_at(spare_for(value), graph_.type(value), batch_);
}

}  // namespace oar::graph
