// The plug-in's tables, and the boundary where exceptions become statuses.
#include <oarlock/plugin.h>

#include <cfenv>
#include <deque>

#include "copy.h"
#include "elements.h"
#include "ops.h"

namespace oar::opencl {
namespace {

// Never destroyed: at exit, the driver may already be gone.
struct State {
  void (*set_error)(const char*) = nullptr;
  std::deque<Device> devices;
  std::vector<Op> ops;
  std::vector<oar_plugin_kernel> kernels;
};

// Sets the default floating-point environment during a call, so that the caller's cannot change
// results. The calling thread rounds the options, and the driver's compiler folds constants on it.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_ = {};
};

template <class Body>
oar_status guarded(void* self, Body body) noexcept {
  State& state = *static_cast<State*>(self);
  try {
    body(state);
    return OAR_OK;
  } catch (const Error& error) {
    state.set_error(error.what());
    return error.status;
  } catch (const std::bad_alloc&) {
    state.set_error("out of host memory");
    return OAR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    state.set_error(error.what());
    return OAR_INTERNAL_ERROR;
  }
}

template <class Body>
oar_status on_device(void* self, int32_t id, Body body) noexcept {
  return guarded(self, [&](State& state) { body(state.devices.at(id)); });
}

template <class Body>
oar_status on_queue(void* self, int32_t id, void* stream, Body body) noexcept {
  return on_device(self, id, [&](Device& device) { body(Queue(device, stream)); });
}

// ---- Memory ----

oar_status allocate(void* self, int32_t id, size_t bytes, void** handle) {
  return on_device(self, id, [&](Device& device) {
    const cl_ulong most = OAR_CL_INFO(cl_ulong, clGetDeviceInfo, device.hardware.device,
                                      CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    if (bytes > most) {
      throw Error(OAR_OUT_OF_MEMORY, "expected at most " + std::to_string(most) +
                                         " bytes in one buffer, got " + std::to_string(bytes));
    }
    *handle = OAR_CL_CREATE(clCreateBuffer, device.context(), CL_MEM_READ_WRITE, bytes, nullptr);
  });
}

oar_status release(void* self, int32_t /*id*/, void* handle) {
  return guarded(self, [&](State&) { OAR_CL(clReleaseMemObject, static_cast<cl_mem>(handle)); });
}

oar_status upload(void* self, int32_t id, void* stream, const void* host, void* handle,
                  uint64_t offset, size_t bytes) {
  return on_queue(self, id, stream, [&](const Queue& queue) {
    cl_event written = nullptr;
    queue.keep_order();
    OAR_CL(clEnqueueWriteBuffer, queue.handle, queue.buffer(handle, offset, bytes), CL_TRUE, offset,
           bytes, host, 0, nullptr, &written);
    // A blocking write may return before the device has the bytes.
    queue.submit({.done = Event(written)});
  });
}

oar_status download(void* self, int32_t id, void* stream, void* handle, uint64_t offset,
                    size_t bytes, void* host) {
  return on_queue(self, id, stream, [&](const Queue& queue) {
    queue.keep_order();
    OAR_CL(clEnqueueReadBuffer, queue.handle, queue.buffer(handle, offset, bytes), CL_TRUE, offset,
           bytes, host, 0, nullptr, nullptr);
  });
}

oar_status copy(void* self, int32_t id, void* stream, const oar_tensor* from,
                const oar_tensor* to) {
  return on_queue(self, id, stream, [&](const Queue& queue) { copy_tensor(queue, *from, *to); });
}

// ---- Streams and events ----

oar_status create_stream(void* self, int32_t id, void** stream) {
  return on_device(self, id, [&](Device& device) {
    *stream = OAR_CL_CREATE(clCreateCommandQueue, device.context(), device.hardware.device, 0);
  });
}

oar_status destroy_stream(void* self, int32_t /*id*/, void* stream) {
  return guarded(
      self, [&](State&) { OAR_CL(clReleaseCommandQueue, static_cast<cl_command_queue>(stream)); });
}

oar_status synchronize(void* self, int32_t id, void* stream) {
  return on_queue(self, id, stream, [](const Queue& queue) { OAR_CL(clFinish, queue.handle); });
}

oar_status synchronize_all(void* self, int32_t id) {
  return on_device(self, id, [](Device& device) { device.backlog.wait(); });
}

oar_status record_event(void* self, int32_t id, void* stream, void** event) {
  return on_queue(self, id, stream, [&](const Queue& queue) {
    cl_event marker = nullptr;
    OAR_CL(clEnqueueMarkerWithWaitList, queue.handle, 0, nullptr, &marker);
    Event owned(marker);
    OAR_CL(clFlush, queue.handle);  // or another queue could wait for it for ever
    *event = owned.release();
  });
}

oar_status wait_event(void* self, int32_t id, void* stream, void* event) {
  return on_queue(self, id, stream, [&](const Queue& queue) {
    auto* awaited = static_cast<cl_event>(event);
    OAR_CL(clEnqueueBarrierWithWaitList, queue.handle, 1, &awaited, nullptr);
  });
}

oar_status destroy_event(void* self, int32_t /*id*/, void* event) {
  return guarded(self, [&](State&) { OAR_CL(clReleaseEvent, static_cast<cl_event>(event)); });
}

// ---- Kernels ----

const Op& op_of(const oar_plugin_call& call) { return *static_cast<const Op*>(call.kernel_data); }

oar_status supports(void* self, const oar_plugin_call* call) {
  return on_device(self, call->device_id, [&](const Device& device) {
    for (int i = 0; i < call->input_count + call->output_count; ++i) {
      if (call->operands[i] == nullptr) continue;
      const int32_t type = type_of(call->operands[i]->dtype);
      if (type == kAbsent) throw Error(OAR_UNSUPPORTED, "a dtype is newer than this plug-in");
      if (type == kF64 && !device.hardware.has_f64) {
        throw Error(OAR_UNSUPPORTED, device.hardware.name + " has no float64");
      }
    }
    if (op_of(*call).has_labels && call->loop->axis_size > INT32_MAX) {
      throw Error(OAR_UNSUPPORTED,
                  "expected fewer than 2^31 classes, got " + std::to_string(call->loop->axis_size));
    }
  });
}

oar_status run(void* self, const oar_plugin_call* call) {
  return on_device(self, call->device_id, [&](Device& device) {
    const DefaultFloatMode mode;
    Job job(device, *call);
    op_of(*call).run(job);
    job.finish();
  });
}

// ---- The device ----

oar_status open(void* self, int32_t* count) {
  return guarded(self, [&](State& state) {
    for (Hardware& hardware : find_hardware()) state.devices.emplace_back(std::move(hardware));
    *count = static_cast<int32_t>(state.devices.size());
  });
}

int32_t take_fault(void* self, int32_t id, oar_plugin_fault* fault) {
  bool found = false;
  on_device(self, id, [&](Device& device) { found = device.backlog.take_fault(*fault); });
  return found ? 1 : 0;
}

State* make_state(const oar_plugin_host& host) {
  auto state = std::make_unique<State>();
  state->set_error = host.set_error;
  add_activations(state->ops);
  add_prelu(state->ops);
  add_elementwise_losses(state->ops);
  add_softmax(state->ops);
  add_class_losses(state->ops);
  for (const Op& op : state->ops) {
    for (const oar_dtype dtype : {OAR_F64, OAR_F32, OAR_F16, OAR_BF16}) {
      for (const int32_t shape : {OAR_LOOP_MAP, OAR_LOOP_ROWS, OAR_LOOP_COLUMNS}) {
        if (op.has_axis == (shape == OAR_LOOP_MAP)) continue;
        state->kernels.push_back({sizeof(oar_plugin_kernel), op.name.c_str(), dtype, shape, &op,
                                  run, supports, nullptr});
      }
    }
  }
  return state.release();
}

const char* chip_name(void* self, int32_t id) {
  return static_cast<State*>(self)->devices[id].hardware.name.c_str();
}

const oar_plugin* tables(const oar_plugin_host& host) {
  constexpr int32_t kDLOpenCL = 4;
  static State* const state = make_state(host);
  static const oar_plugin_memory memory = {sizeof memory, allocate, release,
                                           upload,        download, copy};
  static const oar_plugin_streams streams = {sizeof streams, create_stream,   destroy_stream,
                                             synchronize,    synchronize_all, record_event,
                                             wait_event,     destroy_event};
  static const oar_plugin_provider provider = {sizeof provider, "opencl", state->kernels.data(),
                                               state->kernels.size(), nullptr};
  static const oar_plugin_device device = {.struct_size = sizeof device,
                                           .name = "opencl",
                                           .description = "OpenCL 1.2 devices, GPUs first",
                                           .memory_type = kDLOpenCL,
                                           .self = state,
                                           .open = open,
                                           .memory = &memory,
                                           .streams = &streams,
                                           .providers = &provider,
                                           .provider_count = 1,
                                           .take_fault = take_fault,
                                           .chip_name = chip_name};
  // The kernels read only the options of this version, so the host must refuse later ones.
  constexpr int32_t kAbiMinor = 0;
  static const oar_plugin plugin = {sizeof plugin, OAR_PLUGIN_ABI_MAJOR, kAbiMinor, &device, 1};
  return &plugin;
}

}  // namespace
}  // namespace oar::opencl

const oar_plugin* oar_plugin_entry(const oar_plugin_host* host) {
  try {
    return oar::opencl::tables(*host);
  } catch (const std::exception& error) {
    host->set_error(error.what());
    return nullptr;
  }
}
