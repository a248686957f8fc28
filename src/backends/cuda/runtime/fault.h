// How a kernel tells the host of a bad value, such as a label out of range, without synchronising.
#pragma once

#include <oarlock/plugin.h>

#include "backends/cuda/runtime/platform.cuh"

namespace oar::cuda {

// In host memory that the device can write. It holds the first fault that the host has not taken.
struct FaultSlot {
  int32_t full;
  oar_plugin_fault fault;
};

struct Faults {
  FaultSlot* slot;
  int32_t* lock;  // in the device's memory
  int32_t op_id;
};

// For the current device, whose number is `id`. The first call allocates the slot.
Faults faults_of(int id, int32_t op_id);

int32_t take_fault(void* self, int32_t id, oar_plugin_fault* fault);

#if defined(__CUDACC__) || defined(OAR_CUDA_EMULATED)

// A thread that finds the lock taken just returns, since one fault is enough. So a tensor full of
// bad values does not cause many slow writes to host memory.
OAR_OUT_OF_LINE void report_fault(Faults faults, int operand, int64_t offset, int64_t integer,
                                  double real, int64_t classes) {
  if (atomicCAS(faults.lock, 0, 1) != 0) return;
  volatile FaultSlot* slot = faults.slot;
  if (slot->full == 0) {
    slot->fault.op_id = faults.op_id;
    slot->fault.operand = operand;
    slot->fault.offset = offset;
    slot->fault.integer = integer;
    slot->fault.real = real;
    slot->fault.classes = classes;
    __threadfence_system();
    slot->full = 1;
    __threadfence_system();
  }
  atomicExch(faults.lock, 0);
}

// `offset` is in elements, from the operand's first.
OAR_DEVICE void report_class(const Faults& faults, int operand, int64_t offset, int64_t value,
                             int64_t classes) {
  report_fault(faults, operand, offset, value, 0, classes);
}

OAR_DEVICE void report_value(const Faults& faults, int operand, int64_t offset, double value) {
  report_fault(faults, operand, offset, 0, value, 0);
}

#endif

}  // namespace oar::cuda
