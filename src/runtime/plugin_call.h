#pragma once

#include <oarlock/plugin.h>

#include <array>
#include <optional>

#include "runtime/backend.h"

namespace oar {

// A plug-in's kernel goes by the name of one of an op's C functions: NAME, NAME_v2 and so on.
// Returns the latest `appended_in` of that function's operands, or nothing if it is not this op's.
std::optional<int> operands_version(const OpDecl& op, std::string_view function);

// A call as a plug-in's kernel sees it. It points into `arguments`.
class PluginCall {
 public:
  // `loop` is null for a kStrided kernel.
  PluginCall(Driver& driver, const oar_plugin_kernel& kernel, const Arguments& arguments,
             const Loop* loop);
  PluginCall(const PluginCall&) = delete;
  PluginCall& operator=(const PluginCall&) = delete;
  ~PluginCall() = default;

  // Why the kernel cannot do this call; empty if it can.
  std::string refusal() const;
  size_t workspace_bytes() const;
  // The kernel gets `bytes` of the workspace, from `offset` on.
  oar_status run(const oar_executor& executor, void* stream, std::byte* workspace, size_t offset,
                 size_t bytes, uint64_t flags);

 private:
  Driver& driver_;
  const oar_plugin_kernel& kernel_;
  const Arguments& arguments_;
  int operands_version_;
  oar_plugin_call call_ = {};
  oar_loop loop_ = {};
  std::array<oar_tensor, kMaxOperands> tensors_ = {};
  std::array<const oar_tensor*, kMaxOperands> operands_ = {};
  std::array<oar_loop_strides, kMaxOperands> strides_ = {};
};

}  // namespace oar
