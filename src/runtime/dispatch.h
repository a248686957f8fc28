#pragma once

#include <span>

#include "runtime/registry.h"

namespace oar {

// The memory that all of the operands are in. Throws Error if there is none.
oar_device common_memory(const Arguments& arguments);

// A call with its kernel chosen and its loop planned. It refers to `arguments`, whose outputs must
// be bound.
class Launch {
 public:
  // `table` takes the memory that all of the operands are in.
  Launch(const Registry::Table& table, const Arguments& arguments);
  Launch(const Registry& registry, const Arguments& arguments, const char* device,
         const char* provider)
      : Launch(registry.select(device, provider, common_memory(arguments)), arguments) {}
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  size_t workspace_bytes() const;

  // For another run, after the arguments' tensors have been given other addresses, which nothing
  // checks. Not for a call without elements.
  void update_addresses() {
    for (int i = 0; i < arguments_.op.operand_count(); ++i) {
      loop_.operands[i].data = arguments_[i].data;
    }
  }

  // A null `executor` means our own pool. `workspace` is in the tensors' memory. `flags` are
  // those of oar_context.
  void run(const oar_executor* executor, void* stream, void* workspace, size_t bytes,
           uint64_t flags = 0) const;

 private:
  // Returns why no kernel takes these arguments, or nothing.
  std::string choose_kernel(const Arguments& arguments);
  Device device() const;
  void run_kernel(const Arguments& arguments, const Loop& loop, const oar_executor& executor,
                  void* stream, std::byte* workspace, uint64_t flags) const;

  // Only an empty call constructs this. GCC would zero a std::optional's 17 KB in every call.
  union Room {
    Room() {}  // NOLINT(modernize-use-equals-default): that would be deleted
    Arguments arguments;
  } collapsed_;
  const Arguments& arguments_;  // that, or else the caller's
  const Registry::Table& table_;
  const Kernel* kernel_ = nullptr;
  size_t packing_bytes_ = 0;  // not 0 if no kernel takes the layout as it is
  size_t kernel_bytes_ = 0;
  Loop loop_;  // if packed, without addresses
};

// The first address from `data` on that is aligned to kWorkspaceAlignment.
inline std::byte* aligned_for_kernels(std::byte* data) {
  return data + (0 - reinterpret_cast<uintptr_t>(data)) % kWorkspaceAlignment;
}

// Checks the caller's executor. Null gives our own pool.
oar_executor import_executor(const oar_executor* given);

// A whole call as the C API makes it. `operands` are the inputs, then the outputs. Messages start
// with the op's name.
void dispatch(const Registry& registry, const OpDecl& op, const oar_context* context,
              std::span<const oar_tensor* const> operands, const void* options);

}  // namespace oar
