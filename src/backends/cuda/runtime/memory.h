// The plug-in's tables for memory, streams and events. Handles are CUDA's own.
#pragma once

#include <oarlock/plugin.h>

namespace oar::cuda {

extern const oar_plugin_memory kMemory;
extern const oar_plugin_streams kStreams;

// Queues a copy on the current device, whose number is `id`. The tensors have one shape and dtype,
// and any strides and addresses.
void copy_tensor(int id, void* stream, const oar_tensor& from, const oar_tensor& to);

}  // namespace oar::cuda
