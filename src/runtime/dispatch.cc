#include "runtime/dispatch.h"

#include <memory>

#include "base/error.h"
#include "layout/overlap.h"
#include "ops/domain.h"
#include "platform/thread_pool.h"
#include "runtime/driver.h"
#include "runtime/empty_calls.h"
#include "runtime/packing.h"
#include "runtime/plugin_call.h"

namespace oar {
namespace {

Alignment alignment_of(Extent extent) {
  switch (extent) {
    case Extent::kPerRow: return Alignment::kRows;
    case Extent::kRowStats: return Alignment::kRowStats;
    case Extent::kPerClass: return Alignment::kClasses;
    case Extent::kScalar: return Alignment::kScalar;
    default: return Alignment::kElements;
  }
}

// See Extent::kHalved.
bool plan_halves(const Arguments& arguments, std::span<const AlignedTensor> operands, Loop& loop) {
  const int axis = arguments.axis.value_or(0);
  Tensor half = arguments.primary();
  half.shape[axis] /= 2;
  if (!plan_loop(half, std::nullopt, operands, loop)) return false;
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (arguments.extent(i) != Extent::kFull) continue;
    loop.operands[i].axis_stride = half.shape[axis] * arguments[i].strides[axis];
  }
  return true;
}

bool plan(const Arguments& arguments, Loop& loop) {
  std::array<AlignedTensor, kMaxOperands> operands;
  const int count = arguments.op.operand_count();
  for (int i = 0; i < count; ++i) {
    operands[i] = arguments.has(i) ? AlignedTensor{&arguments[i], alignment_of(arguments.extent(i))}
                                   : AlignedTensor{};
  }
  const auto used = std::span(operands).first(count);
  if (arguments.op.halves_axis()) return plan_halves(arguments, used, loop);
  return plan_loop(arguments.primary(), arguments.axis, used, loop);
}

const Arguments& collapsed_copy(const Arguments& arguments, Arguments* room) {
  static_assert(std::is_trivially_destructible_v<Arguments>);
  collapse_repeats(*std::construct_at(room, arguments));
  return *room;
}

// Returns the aligned start of the caller's workspace, of which some bytes are needed.
std::byte* import_workspace(const Arguments& arguments, void* workspace, size_t bytes,
                            size_t needed) {
  if (workspace == nullptr) bytes = 0;
  if (bytes < needed) {
    fail(OAR_WORKSPACE_TOO_SMALL, "workspace: expected at least ", needed, " bytes, got ", bytes);
  }
  Tensor used = {static_cast<std::byte*>(workspace),
                 arguments.primary().device,
                 DType::kU8,
                 {static_cast<int64_t>(needed)},
                 {1}};
  if (!has_addresses(used.device)) used.handle = used.data;
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (arguments.has(i) && may_overlap(used, arguments[i])) {
      fail(OAR_INVALID_ARGUMENT, "workspace: expected memory of its own, got an overlap with ",
           arguments.op.operand(i).label);
    }
  }
  // A handle is the start of an allocation, which is aligned already.
  return used.handle != nullptr ? used.handle : aligned_for_kernels(used.data);
}

}  // namespace

oar_device common_memory(const Arguments& arguments) {
  const OpDecl& op = arguments.op;
  const oar_device expected = canonical_memory(arguments.primary().device);
  for (int i = 0; i < op.operand_count(); ++i) {
    if (i == op.primary || !arguments.has(i)) continue;
    const oar_device given = canonical_memory(arguments[i].device);
    if (given.type == expected.type && given.id == expected.id) continue;
    fail(OAR_INVALID_ARGUMENT, op.operand(i).label, ": expected a tensor on device ",
         memory_name(expected), ", as ", op.inputs[op.primary].label, " is, got one on ",
         memory_name(given));
  }
  return expected;
}

oar_executor import_executor(const oar_executor* given) {
  if (given == nullptr) return pool_executor();
  oar_executor executor = {};
  import_sized_struct(given, "executor", sizeof executor, sizeof executor, &executor);
  if (executor.parallel_for == nullptr) {
    fail(OAR_INVALID_ARGUMENT, "executor.parallel_for: expected a function, got a null pointer");
  }
  return executor;
}

// This leaves loop_ for plan() to fill.
Launch::Launch(const Registry::Table& table, const Arguments& arguments)
    : arguments_(is_empty(arguments) ? collapsed_copy(arguments, &collapsed_.arguments)
                                     : arguments),
      table_(table) {
  std::string refusal = choose_kernel(arguments_);
  if (refusal.empty()) return;
  const auto refuse = [&](const auto&... why) {
    fail(OAR_UNSUPPORTED, "device \"", table.backend().device, "\" (provider \"",
         table.provider().name, "\") ", why...);
  };
  const DType dtype = arguments.primary().dtype;
  if (!table.supports(arguments.op, dtype)) refuse("has no kernel for this op in ", name_of(dtype));
  if (device().copies_tensors()) {
    packing_bytes_ = packed_bytes(arguments_);
    refusal = choose_kernel(packed_arguments(arguments_, nullptr));
  }
  if (!refusal.empty()) refuse("cannot do this call: ", refusal);
}

std::string Launch::choose_kernel(const Arguments& arguments) {
  const DType dtype = arguments.primary().dtype;
  kernel_ = table_.find(arguments.op, dtype, LoopShape::kStrided);
  if (kernel_ == nullptr) {
    if (!plan(arguments, loop_)) {
      return concat("expected a layout that merges into ", kMaxLoopRank,
                    " dimensions, got one that does not; make the tensors contiguous");
    }
    kernel_ = table_.find(arguments.op, dtype, loop_.shape);
    if (kernel_ == nullptr) return "it has no kernel for this layout";
  }
  if (kernel_->external == nullptr) {
    kernel_bytes_ = kernel_->workspace_bytes != nullptr ? kernel_->workspace_bytes(arguments) : 0;
    return {};
  }
  const PluginCall call(*table_.backend().driver, *kernel_->external, arguments,
                        kernel_->shape == LoopShape::kStrided ? nullptr : &loop_);
  std::string refusal = call.refusal();
  if (refusal.empty()) kernel_bytes_ = call.workspace_bytes();
  return refusal;
}

Device Launch::device() const {
  return {table_.backend().driver.get(), canonical_memory(arguments_.primary().device)};
}

size_t Launch::workspace_bytes() const {
  const size_t used = packing_bytes_ + kernel_bytes_;
  return used == 0 ? 0 : used + kWorkspaceAlignment - 1;
}

void Launch::run(const oar_executor* executor, void* stream, void* workspace, size_t bytes,
                 uint64_t flags) const {
  const oar_executor threads = import_executor(executor);
  const size_t needed = workspace_bytes();
  std::byte* scratch =
      needed == 0 ? nullptr : import_workspace(arguments_, workspace, bytes, needed);
  if (kernel_->external != nullptr) device().report_fault();
  if (has_no_effect(arguments_)) return;
  if (packing_bytes_ == 0) return run_kernel(arguments_, loop_, threads, stream, scratch, flags);

  const Arguments packed = packed_arguments(arguments_, scratch);
  Loop loop = loop_;
  for (int i = 0; i < packed.op.operand_count(); ++i) loop.operands[i].data = packed[i].data;
  pack_inputs(device(), stream, arguments_, packed);
  run_kernel(packed, loop, threads, stream, scratch, flags);
  unpack_outputs(device(), stream, packed, arguments_);
}

void Launch::run_kernel(const Arguments& arguments, const Loop& loop, const oar_executor& executor,
                        void* stream, std::byte* workspace, uint64_t flags) const {
  const Loop* planned = kernel_->shape == LoopShape::kStrided ? nullptr : &loop;
  Driver* driver = table_.backend().driver.get();
  const oar_status status =
      kernel_->external != nullptr
          ? PluginCall(*driver, *kernel_->external, arguments, planned)
                .run(executor, stream, workspace, packing_bytes_, kernel_bytes_, flags)
          : kernel_->run({arguments,
                          planned,
                          executor,
                          stream,
                          {workspace + packing_bytes_, kernel_bytes_}});
  if (status == OAR_OK) return;
  if (status == OAR_OUT_OF_RANGE && device().is_host()) check_domains(arguments_);
  if (driver != nullptr) driver->check(status);
  fail(status, "the kernel failed with status ", static_cast<int>(status));
}

void dispatch(const Registry& registry, const OpDecl& op, const oar_context* context,
              std::span<const oar_tensor* const> operands, const void* options) {
  try {
    oar_context where = OAR_CONTEXT_INIT;
    if (context != nullptr) {
      constexpr size_t kFirstSize = offsetof(oar_context, flags);
      import_sized_struct(context, "context", kFirstSize, sizeof where, &where);
    }
    Arguments arguments(op, operands.first(op.input_count()), options);
    arguments.bind_outputs(operands.subspan(op.input_count()));
    const Launch launch(registry, arguments, where.device, where.provider);
    if (where.workspace_query != nullptr) {
      *where.workspace_query = launch.workspace_bytes();
    } else {
      launch.run(where.executor, where.stream, where.workspace, where.workspace_bytes, where.flags);
    }
  } catch (const Error& error) {
    fail(error.status(), op.name, ": ", error.what());
  }
}

}  // namespace oar
