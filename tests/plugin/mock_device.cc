#include "mock_device.h"

#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "api/builtin.h"
#include "layout/copy.h"
#include "runtime/driver.h"
#include "runtime/plugin_tables.h"

namespace oar::test {
namespace {

using Queue = std::deque<std::function<void()>>;

struct DeviceState {
  std::map<void*, std::shared_ptr<std::vector<std::byte>>> blocks;
  uintptr_t last_handle = 0;
  std::map<void*, Queue> queues;
  std::optional<oar_plugin_fault> fault;

  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* new_handle() { return reinterpret_cast<void*>(++last_handle); }

  void drain(void* stream) {
    for (Queue& queue = queues[stream]; !queue.empty(); queue.pop_front()) queue.front()();
  }

  // It keeps its block alive, as queued work must.
  struct View {
    std::shared_ptr<std::vector<std::byte>> block;
    Tensor tensor;

    float& operator[](int64_t i) const { return *reinterpret_cast<float*>(tensor.element(i)); }
  };

  View view(oar_tensor tensor) {
    View result = {tensor.data != nullptr ? blocks.at(tensor.data) : nullptr, {}};
    tensor.data = result.block ? result.block->data() : nullptr;
    tensor.device = {OAR_DEVICE_CPU, 0};
    import_tensor(tensor, "mock", result.tensor);
    return result;
  }
};

DeviceState& state_of(int32_t id) {
  static std::array<DeviceState, 2> states;
  return states.at(id);
}

oar_status dense_only(void* /*self*/, const oar_plugin_call* call) {
  const oar_loop& loop = *call->loop;
  if (loop.count <= 1 ||
      (loop.rank == 1 && loop.strides[0].outer[0] == 1 && loop.strides[1].outer[0] == 1)) {
    return OAR_OK;
  }
  plugin_host().set_error("x: expected a contiguous tensor, got one with gaps");
  return OAR_UNSUPPORTED;
}

oar_status relu(void* /*self*/, const oar_plugin_call* call) {
  DeviceState& own = state_of(call->device_id);
  own.queues[call->stream].emplace_back(
      [x = own.view(*call->operands[0]), y = own.view(*call->operands[1])] {
        for (int64_t i = 0; i < x.tensor.size(); ++i) y[i] = x[i] < 0 ? 0 : x[i];
      });
  return OAR_OK;
}

constexpr size_t kScratchBytes = 100;

// It checks the targets, fills its workspace, and computes nothing.
oar_status check_targets(void* /*self*/, const oar_plugin_call* call) {
  DeviceState& own = state_of(call->device_id);
  own.queues[call->stream].emplace_back(
      [&own, op_id = call->op_id, target = own.view(*call->operands[2]),
       scratch = own.blocks.at(call->workspace), offset = call->workspace_offset] {
        for (size_t i = 0; i < kScratchBytes; ++i) scratch->at(offset + i) = std::byte{1};
        for (int64_t i = 0; i < target.tensor.size(); ++i) {
          if (target[i] != 0 && target[i] != 1) own.fault = {0, op_id, 2, i, 0, target[i], 0};
        }
      });
  return OAR_OK;
}

oar_plugin_memory memory_table() {
  return {
      sizeof(oar_plugin_memory),
      [](void*, int32_t id, size_t bytes, void** handle) {
        if (bytes > size_t{1} << 30) {
          plugin_host().set_error("it has 1 GiB");
          return OAR_OUT_OF_MEMORY;
        }
        *handle = state_of(id).new_handle();
        state_of(id).blocks[*handle] = std::make_shared<std::vector<std::byte>>(bytes);
        return OAR_OK;
      },
      [](void*, int32_t id, void* handle) {
        return state_of(id).blocks.erase(handle) == 1 ? OAR_OK : OAR_INVALID_ARGUMENT;
      },
      [](void*, int32_t id, void* stream, const void* host, void* handle, uint64_t offset,
         size_t bytes) {
        state_of(id).drain(stream);
        std::memcpy(state_of(id).blocks.at(handle)->data() + offset, host, bytes);
        return OAR_OK;
      },
      [](void*, int32_t id, void* stream, void* handle, uint64_t offset, size_t bytes, void* host) {
        state_of(id).drain(stream);
        std::memcpy(host, state_of(id).blocks.at(handle)->data() + offset, bytes);
        return OAR_OK;
      },
      [](void*, int32_t id, void* stream, const oar_tensor* from, const oar_tensor* to) {
        state_of(id).queues[stream].emplace_back(
            [a = state_of(id).view(*from), b = state_of(id).view(*to)] {
              copy_on_host(a.tensor, b.tensor);
            });
        return OAR_OK;
      }};
}

// An event is its stream.
oar_plugin_streams streams_table() {
  const auto drain = [](void*, int32_t id, void* stream) {
    state_of(id).drain(stream);
    return OAR_OK;
  };
  return {sizeof(oar_plugin_streams),
          [](void*, int32_t id, void** stream) {
            *stream = state_of(id).new_handle();
            return OAR_OK;
          },
          drain,
          drain,
          [](void*, int32_t id) {
            for (const auto& [stream, queue] : state_of(id).queues) state_of(id).drain(stream);
            return OAR_OK;
          },
          [](void*, int32_t, void* stream, void** event) {
            *event = stream;
            return OAR_OK;
          },
          [](void*, int32_t id, void* stream, void* event) {
            state_of(id).queues[stream].emplace_back([=] { state_of(id).drain(event); });
            return OAR_OK;
          },
          [](void*, int32_t, void*) { return OAR_OK; }};
}

int32_t take_fault(void* /*self*/, int32_t id, oar_plugin_fault* fault) {
  const std::optional<oar_plugin_fault> found = std::exchange(state_of(id).fault, std::nullopt);
  if (found) *fault = *found;
  return found ? 1 : 0;
}

}  // namespace

MockTables::MockTables()
    : kernels{{sizeof(oar_plugin_kernel), "relu", OAR_F32, OAR_LOOP_MAP, nullptr, relu, dense_only,
               nullptr},
              {sizeof(oar_plugin_kernel), "hinge_loss_grad", OAR_F32, OAR_LOOP_STRIDED, nullptr,
               check_targets, nullptr,
               [](void*, const oar_plugin_call*) { return kScratchBytes; }}},
      provider{sizeof provider, "only", kernels, 2, nullptr},
      memory(memory_table()),
      streams(streams_table()),
      device{sizeof device,
             "mock",
             "for tests",
             OAR_MEMORY_PRIVATE,
             nullptr,
             [](void*, int32_t* count) {
               *count = 2;
               return OAR_OK;
             },
             &memory,
             &streams,
             &provider,
             1,
             take_fault,
             nullptr},
      plugin{sizeof plugin, OAR_PLUGIN_ABI_MAJOR, OAR_PLUGIN_ABI_MINOR, &device, 1} {}

void load_mock() {
  static const MockTables tables;
  builtin_registry().add(&tables, [] { return import_plugin(tables.plugin); });
}

int live_mock_allocations() { return static_cast<int>(state_of(0).blocks.size()); }

}  // namespace oar::test
