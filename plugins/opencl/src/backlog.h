// Tracks a device's unfinished calls, in order to wait for them, to reuse their scratch buffers
// once they finish, and to collect the faults (input values outside their domain) that they found.
#pragma once

#include <oarlock/plugin.h>

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "api.h"
#include "plan.h"

namespace oar::opencl {

// Device memory for a Scratch. The plug-in owns it, so that calls need no workspace, which would
// have to come from the context of the caller's queue.
struct ScratchBuffer {
  cl_context context;
  Buffer buffer;
  Fault* mapped = nullptr;  // mapped to the host from the end of one call to the start of the next
  bool is_clean = false;    // whether its Fault record is known to be zeroed
};

class Backlog {
 public:
  struct Entry {
    Event done;
    std::optional<ScratchBuffer> scratch = {};
    int32_t op_id = 0;
    int64_t classes = 0;
  };

  // Returns a scratch buffer that no call is using, and allocates one if there is none.
  ScratchBuffer take_scratch(cl_context context);

  void add(cl_command_queue queue, Entry entry);
  void wait();

  // Never waits for the device.
  bool take_fault(oar_plugin_fault& fault);

 private:
  void retire_finished();
  void retire(Entry& entry);

  std::mutex mutex_;
  std::map<cl_command_queue, std::deque<Entry>> queues_;  // a queue finishes in order
  std::map<cl_context, std::vector<ScratchBuffer>> idle_;
  std::optional<oar_plugin_fault> fault_;
};

}  // namespace oar::opencl
