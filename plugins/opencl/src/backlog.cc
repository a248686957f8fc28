#include "backlog.h"

#include "elements.h"

namespace oar::opencl {

ScratchBuffer Backlog::take_scratch(cl_context context) {
  {
    const std::scoped_lock lock(mutex_);
    std::vector<ScratchBuffer>& idle = idle_[context];
    if (!idle.empty()) {
      ScratchBuffer scratch = std::move(idle.back());
      idle.pop_back();
      return scratch;
    }
  }
  return {context, Buffer(OAR_CL_CREATE(clCreateBuffer, context, CL_MEM_READ_WRITE, sizeof(Scratch),
                                        nullptr))};
}

void Backlog::add(cl_command_queue queue, Entry entry) {
  const std::scoped_lock lock(mutex_);
  queues_[queue].push_back(std::move(entry));
  retire_finished();
}

void Backlog::wait() {
  std::vector<Event> events;
  {
    const std::scoped_lock lock(mutex_);
    // Threads that share a queue may add their entries out of order, so wait for all.
    for (const auto& [queue, entries] : queues_) {
      for (const Entry& entry : entries) {
        OAR_CL(clRetainEvent, entry.done.get());
        events.emplace_back(entry.done.get());
      }
    }
  }
  for (const Event& event : events) {
    cl_event handle = event.get();
    OAR_CL(clWaitForEvents, 1, &handle);
  }
}

bool Backlog::take_fault(oar_plugin_fault& fault) {
  const std::scoped_lock lock(mutex_);
  retire_finished();
  if (!fault_) return false;
  fault_->struct_size = fault.struct_size;
  fault = *fault_;
  fault_.reset();
  return true;
}

void Backlog::retire_finished() {
  for (auto& [queue, entries] : queues_) {
    for (; !entries.empty(); entries.pop_front()) {
      const cl_int status = OAR_CL_INFO(cl_int, clGetEventInfo, entries.front().done.get(),
                                        CL_EVENT_COMMAND_EXECUTION_STATUS);
      if (status > CL_COMPLETE) break;
      // A negative status is a command that was aborted, whose scratch holds nothing of use.
      if (status == CL_COMPLETE) retire(entries.front());
    }
  }
  std::erase_if(queues_, [](const auto& queue) { return queue.second.empty(); });
}

void Backlog::retire(Entry& entry) {
  if (!entry.scratch) return;
  ScratchBuffer& scratch = *entry.scratch;
  if (const Fault* met = scratch.mapped; met != nullptr && met->found != 0) {
    scratch.is_clean = false;
    fault_ = fault_.value_or(oar_plugin_fault{.struct_size = sizeof(oar_plugin_fault),
                                              .op_id = entry.op_id,
                                              .operand = met->operand,
                                              .offset = met->offset,
                                              .integer = met->bits,
                                              .real = value_of(met->type, met->bits),
                                              .classes = entry.classes});
  }
  idle_[scratch.context].push_back(std::move(scratch));
}

}  // namespace oar::opencl
