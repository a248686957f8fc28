#include "runtime/dispatch.h"

#include <memory>

#include "base/error.h"
#include "layout/overlap.h"
#include "ops/domain.h"
#include "runtime/packing.h"
#include "runtime/thread_pool.h"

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

bool plan(const Arguments& arguments, Loop& loop) {
  std::array<AlignedTensor, kMaxOperands> operands;
  const int count = arguments.op.operand_count();
  for (int i = 0; i < count; ++i) {
    operands[i] = arguments.has(i) ? AlignedTensor{&arguments[i], alignment_of(arguments.extent(i))}
                                   : AlignedTensor{};
  }
  return plan_loop(arguments.primary(), arguments.axis, std::span(operands).first(count), loop);
}

void check_same_memory(const Arguments& arguments) {
  const OpDecl& op = arguments.op;
  const oar_device expected = canonical_memory(arguments.primary().device);
  for (int i = 0; i < op.operand_count(); ++i) {
    if (!arguments.has(i)) continue;
    const oar_device given = canonical_memory(arguments[i].device);
    if (given.type == expected.type && given.id == expected.id) continue;
    fail(OAR_INVALID_ARGUMENT, op.operand(i).name, ": expected a tensor on device ",
         memory_name(expected), ", as ", op.inputs[op.primary].name, " is, got one on ",
         memory_name(given));
  }
}

void check_workspace(const Arguments& arguments, void* workspace, size_t bytes, size_t needed) {
  if (workspace == nullptr) bytes = 0;
  if (bytes < needed) {
    fail(OAR_WORKSPACE_TOO_SMALL, "workspace: expected at least ", needed, " bytes, got ", bytes);
  }
  Tensor used;
  used.data = static_cast<std::byte*>(workspace);
  used.dtype = DType::kU8;
  used.shape = {static_cast<int64_t>(needed)};
  used.strides = {1};
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (arguments.has(i) && may_overlap(used, arguments[i])) {
      fail(OAR_INVALID_ARGUMENT, "workspace: expected memory of its own, got an overlap with ",
           arguments.op.operand(i).name);
    }
  }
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

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): plan() fills loop_
Launch::Launch(const Registry& registry, const Arguments& arguments, const char* device,
               const char* provider)
    : arguments_(arguments) {
  check_same_memory(arguments);
  const Registry::Table& table = registry.select(device, provider, arguments.primary().device);
  const DType dtype = arguments.primary().dtype;
  kernel_ = table.find(arguments.op, dtype, LoopShape::kStrided);
  if (kernel_ == nullptr) {
    if (!plan(arguments, loop_)) {
      packing_bytes_ = packed_bytes(arguments);
      plan(packed_arguments(arguments, nullptr), loop_);
    }
    kernel_ = table.find(arguments.op, dtype, loop_.shape);
  }
  if (kernel_ == nullptr) {
    fail(OAR_UNSUPPORTED, "device \"", table.backend().device, "\" (provider \"",
         table.provider().name, "\") has no kernel for ", name_of(dtype), " in this layout");
  }
  if (kernel_->workspace_bytes != nullptr) kernel_bytes_ = kernel_->workspace_bytes(arguments);
}

size_t Launch::workspace_bytes() const {
  const size_t used = packing_bytes_ + kernel_bytes_;
  return used == 0 ? 0 : used + kWorkspaceAlignment - 1;
}

void Launch::run(const oar_executor* executor, void* stream, void* workspace, size_t bytes) const {
  const oar_executor threads = import_executor(executor);
  std::span<std::byte> scratch;
  if (const size_t needed = workspace_bytes(); needed > 0) {
    check_workspace(arguments_, workspace, bytes, needed);
    const size_t used = packing_bytes_ + kernel_bytes_;
    scratch = {static_cast<std::byte*>(std::align(kWorkspaceAlignment, used, workspace, bytes)),
               used};
  }
  if (packing_bytes_ == 0) {
    const Loop* loop = kernel_->shape == LoopShape::kStrided ? nullptr : &loop_;
    return run_kernel(arguments_, loop, threads, stream, scratch);
  }
  const Arguments packed = packed_arguments(arguments_, scratch.data());
  Loop loop;
  plan(packed, loop);
  pack_inputs(arguments_, packed);
  run_kernel(packed, &loop, threads, stream, scratch.subspan(packing_bytes_));
  unpack_outputs(packed, arguments_);
}

void Launch::run_kernel(const Arguments& arguments, const Loop* loop, const oar_executor& executor,
                        void* stream, std::span<std::byte> workspace) const {
  const oar_status status = kernel_->run({arguments, loop, executor, stream, workspace});
  if (status == OAR_OK) return;
  if (status == OAR_OUT_OF_RANGE) check_domains(arguments_);
  fail(status, "the kernel failed with status ", static_cast<int>(status));
}

void dispatch(const Registry& registry, const OpDecl& op, const oar_context* context,
              std::span<const oar_tensor* const> operands, const void* options) {
  try {
    oar_context where = OAR_CONTEXT_INIT;
    if (context != nullptr) {
      import_sized_struct(context, "context", sizeof where, sizeof where, &where);
    }
    Arguments arguments(op, operands.first(op.input_count()), options);
    arguments.bind_outputs(operands.subspan(op.input_count()));
    const Launch launch(registry, arguments, where.device, where.provider);
    if (where.workspace_query != nullptr) {
      *where.workspace_query = launch.workspace_bytes();
    } else {
      launch.run(where.executor, where.stream, where.workspace, where.workspace_bytes);
    }
  } catch (const Error& error) {
    fail(error.status(), op.name, ": ", error.what());
  }
}

}  // namespace oar
