#include "runtime/plugin_call.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/driver.h"
#include "runtime/memory_type.h"

namespace oar {

std::optional<int> operands_version(const OpDecl& op, std::string_view function) {
  if (function == op.name) return 0;
  if (!function.starts_with(op.name)) return std::nullopt;
  char number = '1';
  for (int version = 1; version <= OAR_PLUGIN_ABI_MINOR; ++version) {
    const auto is_of_it = [&](const OperandDecl& operand) {
      return operand.appended_in == version;
    };
    if (std::ranges::none_of(op.inputs, is_of_it) && std::ranges::none_of(op.outputs, is_of_it)) {
      continue;
    }
    if (function.substr(op.name.size()) == std::string{'_', 'v', ++number}) return version;
  }
  return std::nullopt;
}

PluginCall::PluginCall(Driver& driver, const oar_plugin_kernel& kernel, const Arguments& arguments,
                       const Loop* loop)
    : driver_(driver),
      kernel_(kernel),
      arguments_(arguments),
      operands_version_(operands_version(arguments.op, kernel.op).value_or(0)) {
  const OpDecl& op = arguments.op;
  for (int i = 0; i < op.operand_count(); ++i) {
    if (op.operand(i).appended_in > operands_version_) continue;
    const int place = call_.input_count + call_.output_count;
    ++(i < op.input_count() ? call_.input_count : call_.output_count);
    if (!arguments.has(i)) continue;
    tensors_[place] = export_tensor(arguments[i]);
    operands_[place] = &tensors_[place];
    if (loop == nullptr) continue;
    std::copy_n(loop->operands[i].strides.begin(), loop->rank, strides_[place].outer);
    strides_[place].axis = loop->operands[i].axis_stride;
  }
  if (loop != nullptr) {
    loop_ = {sizeof loop_,   static_cast<int32_t>(loop->shape),
             loop->rank,     {1, 1, 1, 1},
             loop->count,    loop->axis_size,
             strides_.data()};
    std::copy_n(loop->sizes.begin(), loop->rank, loop_.sizes);
    call_.loop = &loop_;
  }
  call_.struct_size = sizeof call_;
  call_.op = kernel.op;
  call_.op_id = op.index;
  call_.device_id = canonical_memory(arguments.primary().device).id;
  call_.operands = operands_.data();
  call_.primary = op.primary;
  call_.axis = arguments.axis.value_or(-1);
  call_.options = op.options.fields().empty() ? nullptr : arguments.option_values.bytes.data();
  call_.kernel_data = kernel.data;
}

std::string PluginCall::refusal() const {
  // The plug-in would not read such an option or operand, and would quietly give the result without
  // it.
  const int32_t version = driver_.tables().abi_minor;
  if (const OptionDecl* option =
          arguments_.op.options.first_newer_than(version, arguments_.option_values)) {
    return concat(option->label, ": expected its default, as the plug-in's abi_minor is ", version,
                  ", got a value that needs ", option->appended_in.value_or(0));
  }
  for (int i = 0; i < arguments_.op.operand_count(); ++i) {
    const OperandDecl& operand = arguments_.op.operand(i);
    if (!arguments_.has(i) || operand.appended_in <= operands_version_) continue;
    return concat(operand.label, ": expected none, as the plug-in's kernel is that of oar_",
                  kernel_.op, ", got a tensor");
  }
  const oar_status status =
      kernel_.supports != nullptr ? kernel_.supports(driver_.self(), &call_) : OAR_OK;
  if (status == OAR_UNSUPPORTED) return take_plugin_error();
  driver_.check(status);
  return {};
}

size_t PluginCall::workspace_bytes() const {
  return kernel_.workspace_bytes != nullptr ? kernel_.workspace_bytes(driver_.self(), &call_) : 0;
}

oar_status PluginCall::run(const oar_executor& executor, void* stream, std::byte* workspace,
                           size_t offset, size_t bytes, uint64_t flags) {
  const bool is_handle = !has_addresses(tensors_[call_.primary].device);
  call_.stream = stream;
  call_.workspace = is_handle ? workspace : workspace + offset;
  call_.workspace_offset = is_handle ? offset : 0;
  call_.workspace_bytes = bytes;
  call_.executor = &executor;
  call_.flags = flags;
  return kernel_.run(driver_.self(), &call_);
}

}  // namespace oar
