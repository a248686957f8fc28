// The steps from the graph as it was written to the one that runs. Each keeps the values' numbers.
#pragma once

#include "graph/graph.h"

namespace oar::graph {

// Without the nodes and the optional outputs that no output needs. Inputs stay.
Graph pruned(const Graph& graph);

// These fuse where nothing else reads the values in between.
Graph with_cross_entropy(const Graph& graph);  // log_softmax + nll_loss
Graph with_head(const Graph& graph);           // matmul + bias + cross_entropy

enum class Backward : uint8_t {
  kPlain,        // each op's declared gradient op
  kEarly,        // but a loss whose upstream is 1 gives its gradient in its forward pass
  kFromSoftmax,  // but cross-entropy's gradient comes from the softmax that it saved
};

// With ops in place of each kGradients node. Throws Error where there is no gradient.
Graph with_gradients(const Graph& graph, Backward style);

// All the steps. They throw Error for a graph without outputs.
Graph prepared_for_kernels(const Graph& graph);
Graph prepared_for_lowering(const Graph& graph);

}  // namespace oar::graph
