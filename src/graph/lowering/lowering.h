// Turns nodes into primitives, by one rule for each op. Both functions throw Error.
#pragma once

#include "graph/lowering/primitives.h"

namespace oar::graph::lowering {

// Lowers a graph that prepared_for_lowering returned. The function's parameters and results are the
// graph's inputs and outputs.
Function lower(const Graph& graph);

// Lowers one node. The function's parameters and results are the operands that are present.
Function lower(const Graph& graph, const Node& node);

bool has_rule(std::string_view op);

}  // namespace oar::graph::lowering
