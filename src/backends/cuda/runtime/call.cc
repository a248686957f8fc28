#include "backends/cuda/runtime/call.h"

#include "platform/default_float_mode.h"

namespace oar::cuda {
namespace {

constexpr int64_t kWorkspaceAlignment = 64;

size_t invoke(const oar_plugin_call& raw, bool dry_run) {
  Call call(raw, dry_run);
  reinterpret_cast<OpFunction>(const_cast<void*>(raw.kernel_data))(call);
  return call.reserved_bytes();
}

oar_status run(void* /*self*/, const oar_plugin_call* call) {
  return guarded([&] {
    const DeviceGuard guard(call->device_id);
    const DefaultFloatMode mode;  // options are rounded and divided on the host
    invoke(*call, false);
  });
}

oar_status supports(void* /*self*/, const oar_plugin_call* call) {
  return guarded([&] { invoke(*call, true); });
}

// This function cannot report a failure. If the dry run fails, `run` will fail in the same way and
// report it.
size_t workspace_bytes(void* /*self*/, const oar_plugin_call* call) {
  size_t bytes = 0;
  guarded([&] { bytes = invoke(*call, true); });
  return bytes;
}

}  // namespace

Loop Call::loop() const {
  const oar_loop& given = *raw.loop;
  Loop loop = {given.rank, {1, 1, 1, 1}, given.count, given.axis_size};
  for (int d = 0; d < given.rank; ++d) loop.sizes[d] = given.sizes[given.rank - 1 - d];
  return loop;
}

View Call::view(int operand) const {
  View view = {};
  if (!has(operand)) return view;
  view.data = address_of(tensor(operand));
  view.dtype = dtype(operand);
  view.present = true;
  if (raw.loop == nullptr) return view;
  const oar_loop_strides& strides = raw.loop->strides[operand];
  for (int d = 0; d < raw.loop->rank; ++d) view.strides[d] = strides.outer[raw.loop->rank - 1 - d];
  view.axis_stride = strides.axis;
  return view;
}

Faults Call::faults() const { return dry_run_ ? Faults{} : faults_of(raw.device_id, raw.op_id); }

void* Call::reserve_bytes(size_t bytes) {
  if (bytes == 0) return nullptr;
  const size_t start = round_up(static_cast<int64_t>(reserved_), kWorkspaceAlignment);
  reserved_ = start + bytes;
  if (dry_run_) return nullptr;
  if (reserved_ > raw.workspace_bytes) {
    throw Error(OAR_INTERNAL_ERROR, "the kernel needs more workspace than it asked for");
  }
  return static_cast<char*>(raw.workspace) + raw.workspace_offset + start;
}

void Kernels::add(const std::string& op, int32_t loop_shape, OpFunction function,
                  std::initializer_list<oar_dtype> dtypes, bool may_decline) {
  const char* name = names_.emplace_back(op).c_str();
  for (const oar_dtype dtype : dtypes) {
    kernels_.push_back({.struct_size = sizeof(oar_plugin_kernel),
                        .op = name,
                        .dtype = dtype,
                        .loop_shape = loop_shape,
                        .data = reinterpret_cast<const void*>(function),
                        .run = run,
                        .supports = may_decline ? supports : nullptr,
                        .workspace_bytes = workspace_bytes});
  }
}

}  // namespace oar::cuda
