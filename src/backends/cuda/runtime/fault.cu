#include "backends/cuda/runtime/fault.h"

#include <array>
#include <atomic>
#include <mutex>

#include "backends/cuda/runtime/runtime.h"

namespace oar::cuda {
namespace {

__device__ int32_t fault_lock = 0;

struct Channel {
  std::mutex mutex;
  std::atomic<FaultSlot*> slot = nullptr;  // as the host sees it; set last
  Faults faults = {};
};

std::array<Channel, kMaxDevices> channels;

void open(Channel& channel) {
  const std::scoped_lock lock(channel.mutex);
  if (channel.slot != nullptr) return;
  const SetupScope setup;
  void* address = nullptr;
  OAR_CUDA(cudaGetSymbolAddress, &address, fault_lock);
  channel.faults.lock = static_cast<int32_t*>(address);
  void* slot = nullptr;
  OAR_CUDA(cudaHostAlloc, &slot, sizeof(FaultSlot), cudaHostAllocMapped);
  OAR_CUDA(cudaHostGetDevicePointer, &address, slot, 0);
  channel.faults.slot = static_cast<FaultSlot*>(address);
  channel.slot = new (slot) FaultSlot{};
}

}  // namespace

Faults faults_of(int id, int32_t op_id) {
  Channel& channel = channels.at(id);
  if (channel.slot == nullptr) open(channel);
  return {channel.faults.slot, channel.faults.lock, op_id};
}

int32_t take_fault(void* /*self*/, int32_t id, oar_plugin_fault* fault) {
  Channel& channel = channels[id];
  FaultSlot* slot = channel.slot;
  if (slot == nullptr) return 0;
  const std::atomic_ref<int32_t> full(slot->full);
  if (full == 0) return 0;
  const std::scoped_lock lock(channel.mutex);
  if (full == 0) return 0;
  const size_t size = fault->struct_size;
  *fault = slot->fault;
  fault->struct_size = size;
  full = 0;
  return 1;
}

}  // namespace oar::cuda
