#pragma once

#include <string>

#include "graph/graph.h"

namespace oar::graph {

// Both show gradients as the ops that compute them.
std::string to_text(const Graph& graph);
std::string to_graphviz(const Graph& graph);

}  // namespace oar::graph
