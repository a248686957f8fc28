// Turns nodes into primitives, by one rule for each op. Both functions throw Error.
#pragma once

#include "graph/lowering/primitives.h"

namespace oar::graph::lowering {

// Its parameters and results are the graph's ports. The graph has been prepared for lowering.
Function lower(const Graph& graph);

// One op. Its parameters and results are the operands that are present.
Function lower(const Graph& graph, const Node& node);

bool has_rule(std::string_view op);

}  // namespace oar::graph::lowering
