#pragma once

#include "graph/program.h"

namespace oar {

// Compiles for a device of the process's registry, or for OpenVINO. A null `device` is the cpu.
std::unique_ptr<graph::Program> compile_graph(const graph::Graph& graph, const char* device,
                                              const char* provider);

// Copies a tensor into the graph. Throws Error unless it is in host memory.
graph::Value add_constant(graph::Graph& graph, const oar_tensor& source);

}  // namespace oar
