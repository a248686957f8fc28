// The passes that turn the graph as written into the one that runs. A value keeps its number
// through every pass.
#pragma once

#include "graph/graph.h"

namespace oar::graph {

// Removes the nodes and the optional op outputs that no graph output needs. Inputs are kept.
Graph pruned(const Graph& graph);

// These fuse where nothing else reads the values in between.
Graph with_cross_entropy(const Graph& graph);  // log_softmax + nll_loss
Graph with_head(const Graph& graph);           // matmul + bias + cross_entropy

enum class Backward : uint8_t {
  kPlain,        // always use each op's declared gradient op
  kEarly,        // as kPlain, but a loss with upstream 1 gives gradients in its forward pass
  kFromSoftmax,  // as kPlain, but cross-entropy's gradient uses its saved softmax
};

// Replaces each kGradients node with the ops that compute it. Throws Error if there is no gradient.
Graph with_gradients(const Graph& graph, Backward style);

// These run all the passes for their target. They throw Error for a graph without outputs.
Graph prepared_for_kernels(const Graph& graph);
Graph prepared_for_lowering(const Graph& graph);

}  // namespace oar::graph
