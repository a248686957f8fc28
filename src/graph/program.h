#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "graph/graph.h"
#include "runtime/registry.h"

namespace oar::graph {

// A compiled graph. It runs on host memory, one call at a time.
class Program {
 public:
  virtual ~Program() = default;

  // The graph that runs: after fusion, the expansion of gradients, and pruning.
  const Graph& graph() const { return graph_; }

  // Tensors come in the order of the graph's ports. Both throw Error.
  int64_t batch_of(std::span<const oar_tensor* const> inputs) const;
  void run(std::span<const oar_tensor* const> inputs, std::span<const oar_tensor* const> outputs,
           const oar_executor* executor);

 protected:
  explicit Program(Graph graph);

  // The tensors have been checked.
  virtual void execute(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       int64_t batch, const oar_executor& executor) = 0;

 private:
  class Turn;
  // A tensor's range of addresses. After sorting by `begin`, each `end` is raised to the highest
  // end so far, which tells a backward search when to stop.
  struct Range {
    uintptr_t begin;
    uintptr_t end;
    size_t port;
  };

  void check_outputs_apart();

  Graph graph_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Range> ranges_;  // of the outputs; a member, so that a run allocates nothing
  std::recursive_mutex turns_;
  bool running_ = false;
};

// `table` must belong to a built-in provider.
std::unique_ptr<Program> compile_for_kernels(const Graph& graph, const Registry::Table& table);

std::unique_ptr<Program> compile_for_openvino(const Graph& graph, const std::string& device);

// Host memory that only grows, and whose contents are lost when it does.
class Block {
 public:
  std::byte* reserve(size_t bytes);

 private:
  std::unique_ptr<std::byte, void (*)(void*)> data_ = {nullptr, nullptr};
  size_t bytes_ = 0;
};

// A row-major tensor.
Tensor tensor_at(const std::byte* data, const Type& type, int64_t batch);
bool is_dense(const Tensor& tensor);

}  // namespace oar::graph
